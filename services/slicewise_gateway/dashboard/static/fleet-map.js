// The whole fleet at a glance: a cell for each GPU, as full as the GPU is. The table below tells the same.

import { h } from "./dom.js";
import { counted, percent } from "./format.js";
import { legend, tone } from "./parts.js";
import { link } from "./route.js";

export const MAX_MAP_GPUS = 4096;
const drawn = new WeakMap();

export function fleetMap(nodes) {
  const label = `Map of ${counted(nodes.length, "node")}. The table below lists their GPUs.`;
  return h("div.map", { role: "img", "aria-label": label }, nodes.map(nodeCells));
}

export const MAP_LEGEND = legend(
  ["i.cell", "free"],
  ["i.cell", "partly held", 0.5],
  ["i.cell", "full", 1],
  ["i.cell.warning", "slow or unavailable"],
  ["i.cell.bad", "cordoned or lost"],
);

// A node that has not changed gives the very same description, which `render` skips.
function nodeCells(node) {
  if (!drawn.has(node)) {
    const props = { key: node.key, href: link("gpus", { node: node.key }), tabindex: -1 };
    const cells = node.gpus.map((gpu) => cell(node, gpu));
    drawn.set(node, h("a", props, cells));
  }
  return drawn.get(node);
}

function cell(node, gpu) {
  const title = `${node.name}, GPU ${gpu.index}: ${gpu.condition}, ${percent(gpu.held)} held`;
  return h("i.cell", { class: tone(gpu.condition), title, vars: { share: gpu.held } });
}
