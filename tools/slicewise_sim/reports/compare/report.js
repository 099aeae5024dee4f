"use strict";

const LEFT = 116, BOTTOM = 24, ROW_HEIGHT = 56, MAX_HEIGHT = 640, LEAST_DRAG = 6;
const UNITS_S = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];
const STEPS_S = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
const cssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const { readable, writable } = new DecompressionStream("gzip"), writer = writable.getWriter();
  writer.write(bytes).then(() => writer.close());
  return new Response(readable).json();
}

function formatTime(timeS) {
  let left = Math.round(timeS);
  const parts = UNITS_S.flatMap(([unit, sizeS]) => {
    const count = Math.floor(left / sizeS);
    left -= count * sizeS;
    return count ? [`${count} ${unit}`] : [];
  });
  return parts.join(" ") || "0 s";
}

function colourName(outcome, share) {
  if (outcome === "moved" || outcome === "preempted") return "moved";
  if (outcome !== "succeeded") return "lost";
  return `size-${[0.126, 0.251, 0.501, Infinity].findIndex((most) => share < most)}`;
}

function toBars({ kinds, columns: [rows, gaps, lengths, kindNumbers, jobs] }) {
  let begin = 0;
  return rows.map((row, n) => {
    const [profile, outcome, top, share, attempt] = kinds[kindNumbers[n]];
    begin += gaps[n];
    return {
      row, profile, outcome, attempt, job: jobs[n], colour: colourName(outcome, share),
      beginS: begin / 10, endS: (begin + lengths[n]) / 10, top: row + top, bottom: row + top + share,
    };
  });
}

// Each pixel gets the mean of what covers it, so that a crowd of tiny bars looks as full as it is.
function rasterise(bars, view, width, height, gap) {
  const sums = new Float32Array(4 * width * height), colours = {};
  const perS = width / (view.endS - view.beginS), perRow = height / (view.bottom - view.top);
  for (const bar of bars) {
    let x0 = (bar.beginS - view.beginS) * perS, x1 = (bar.endS - view.beginS) * perS;
    let y0 = (bar.top - view.top) * perRow, y1 = (bar.bottom - view.top) * perRow;
    if (x1 - x0 > 4 * gap && perRow > 24 * gap) x1 -= gap;
    if (perRow > 24 * gap) y1 -= gap;
    [x0, x1, y0, y1] = [Math.max(x0, 0), Math.min(x1, width), Math.max(y0, 0), Math.min(y1, height)];
    if (x0 >= x1 || y0 >= y1) continue;
    const [red, green, blue] = (colours[bar.colour] ??= cssValue(bar.colour).match(/\w\w/g).map((hex) => parseInt(hex, 16)));
    for (let y = Math.floor(y0); y < y1; y++) {
      const tall = Math.min(y + 1, y1) - Math.max(y, y0);
      for (let x = Math.floor(x0); x < x1; x++) {
        const cover = tall * (Math.min(x + 1, x1) - Math.max(x, x0)), at = 4 * (y * width + x);
        sums[at] += red * cover;
        sums[at + 1] += green * cover;
        sums[at + 2] += blue * cover;
        sums[at + 3] += cover;
      }
    }
  }
  const image = new ImageData(width, height), pixels = image.data;
  for (let at = 0; at < sums.length; at++) pixels[at] = at % 4 === 3 ? 255 * sums[at] : sums[at] / sums[at | 3];
  return image;
}

class Timeline {
  constructor(section, shared) {
    this.shared = shared;
    this.bars = [];
    this.whole = this.view = { beginS: 0, endS: shared.spanS || 1, top: 0, bottom: shared.gpus.length };
    [this.canvas, this.box, this.tip, this.reset] = ["canvas", "#box", "#tip", "#reset"].map((s) => section.querySelector(s));
    this.tabs = [...section.querySelectorAll("[data-bars]")];
    for (const tab of this.tabs) tab.onclick = () => this.show(tab);
    this.reset.onclick = this.canvas.ondblclick = () => this.zoom(this.whole);
    this.canvas.onpointerdown = (event) => {
      this.from = this.point(event);
      this.canvas.setPointerCapture(event.pointerId);
    };
    this.canvas.onpointermove = (event) => (this.from ? this.drag(this.point(event)) : this.hover(event));
    this.canvas.onpointerup = (event) => this.drop(this.point(event));
    this.canvas.onpointercancel = () => this.drop(this.from);
    this.canvas.onpointerleave = () => (this.tip.hidden = true);
    addEventListener("resize", () => this.draw());
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.draw());
  }

  async show(tab) {
    for (const other of this.tabs) other.setAttribute("aria-pressed", other === tab);
    const bars = toBars(await unpack(tab.dataset.bars));
    if (tab.getAttribute("aria-pressed") !== "true") return;
    this.bars = bars;
    this.draw();
  }

  zoom(view) {
    this.view = view;
    this.reset.disabled = view === this.whole;
    this.draw();
  }

  draw() {
    const { canvas, view } = this, scale = devicePixelRatio;
    this.width = Math.max(canvas.clientWidth - LEFT, 1);
    this.height = clamp(this.shared.gpus.length * ROW_HEIGHT, 3 * ROW_HEIGHT, MAX_HEIGHT);
    [canvas.width, canvas.height] = [canvas.clientWidth * scale, (this.height + BOTTOM) * scale];
    canvas.style.height = `${this.height + BOTTOM}px`;
    const context = canvas.getContext("2d");
    const image = rasterise(this.bars, view, Math.round(this.width * scale), Math.round(this.height * scale), scale);
    context.putImageData(image, Math.round(LEFT * scale), 0);
    context.scale(scale, scale);
    context.font = "12px system-ui, sans-serif";
    context.textBaseline = "middle";
    this.drawGpus(context);
    this.drawTimes(context);
    context.globalCompositeOperation = "destination-over";
    context.fillStyle = cssValue("panel");
    context.fillRect(LEFT, 0, this.width, this.height);
    canvas.dataset.drawn = this.bars.length;
  }

  drawGpus(context) {
    const { top, bottom } = this.view, perRow = this.height / (bottom - top);
    const every = Math.ceil(20 / perRow), [page, quiet] = [cssValue("page"), cssValue("quiet")];
    context.textAlign = "right";
    for (let row = top; row < bottom; row++) {
      const y = (row - top) * perRow;
      context.fillStyle = page;
      if (perRow > 16) context.fillRect(LEFT, y + perRow - 2, this.width, 2);
      context.fillStyle = quiet;
      if ((row - top) % every) continue;
      context.fillText(this.shared.gpus[row], LEFT - 8, Math.max(y + perRow / 2, 6), LEFT - 8);
    }
  }

  drawTimes(context) {
    const { beginS, endS } = this.view, leastS = ((endS - beginS) * 130) / this.width;
    const stepS = STEPS_S.find((step) => step >= leastS) ?? Math.ceil(leastS / 86400) * 86400;
    context.textAlign = "center";
    for (let timeS = Math.ceil(beginS / stepS) * stepS; timeS <= endS; timeS += stepS) {
      const x = ((timeS - beginS) / (endS - beginS)) * this.width, label = formatTime(timeS);
      context.fillRect(LEFT + x, this.height, 1, 5);
      context.fillText(label, LEFT + Math.min(x, this.width - context.measureText(label).width / 2), this.height + 15);
    }
  }

  point(event) {
    const { beginS, endS, top, bottom } = this.view;
    const x = clamp(event.offsetX - LEFT, 0, this.width), y = clamp(event.offsetY, 0, this.height);
    return { x, y, timeS: beginS + (x / this.width) * (endS - beginS), row: top + (y / this.height) * (bottom - top) };
  }

  // A drag along one axis leaves the other as it is.
  selection(to) {
    const from = this.from, wide = Math.abs(to.x - from.x) > LEAST_DRAG, tall = Math.abs(to.y - from.y) > LEAST_DRAG;
    const view = { ...this.view };
    if (wide) {
      view.beginS = Math.min(from.timeS, to.timeS);
      view.endS = Math.max(from.timeS, to.timeS, view.beginS + 1);
    }
    if (tall) [view.top, view.bottom] = [Math.floor(Math.min(from.row, to.row)), Math.ceil(Math.max(from.row, to.row))];
    return wide || tall ? view : null;
  }

  drag(to) {
    const chosen = this.selection(to), { beginS, endS, top, bottom } = this.view;
    this.tip.hidden = true;
    this.box.hidden = !chosen;
    if (!chosen) return;
    const perS = this.width / (endS - beginS), perRow = this.height / (bottom - top);
    Object.assign(this.box.style, {
      left: `${LEFT + (chosen.beginS - beginS) * perS}px`, width: `${(chosen.endS - chosen.beginS) * perS}px`,
      top: `${(chosen.top - top) * perRow}px`, height: `${(chosen.bottom - chosen.top) * perRow}px`,
    });
  }

  drop(to) {
    const chosen = this.from && this.selection(to);
    this.from = null;
    this.box.hidden = true;
    if (chosen) this.zoom(chosen);
  }

  hover(event) {
    const { x, y, timeS, row } = this.point(event);
    const bar = x > 0 && this.bars.find((b) => b.top <= row && row < b.bottom && b.beginS <= timeS && timeS <= b.endS);
    this.tip.hidden = !bar;
    if (!bar) return;
    this.tip.textContent = [
      this.shared.jobs[bar.job],
      `${bar.profile} on ${this.shared.gpus[bar.row]}`,
      `from ${formatTime(bar.beginS)}, for ${formatTime(bar.endS - bar.beginS)}`,
      `attempt ${bar.attempt}: ${bar.outcome}`,
    ].join("\n");
    this.tip.style.left = `${LEFT + x + (x < this.width / 2 ? 14 : -14 - this.tip.offsetWidth)}px`;
    this.tip.style.top = `${y + 14}px`;
  }
}

for (const button of document.querySelectorAll("#legend button")) {
  button.onclick = () => {
    const hide = button.getAttribute("aria-pressed") === "true";
    button.setAttribute("aria-pressed", !hide);
    for (const line of document.querySelectorAll(`.line.run-${button.dataset.run}`)) line.classList.toggle("off", hide);
  };
}

const section = document.querySelector("#timeline");
if (section) {
  unpack(section.dataset.shared).then((shared) => {
    const timeline = new Timeline(section, shared);
    return timeline.show(timeline.tabs.at(-1));
  });
}
