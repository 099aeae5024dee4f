import json
import sys

import pytest

from slicewise_cli.main import main
from slicewise_sim.paging import trace
from slicewise_sim.paging.program import Step

HEADER = "launch,warp,addresses\n"
TWO_SWEEPS = HEADER + "".join(
    f"{launch},{page},{0x7F0000000000 + 4096 * page:#x}\n" for launch in range(2) for page in range(1024)
)


@pytest.fixture
def paging(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "t.csv").write_text(TWO_SWEEPS)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["slicewise", "paging", *arguments])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return call


def result_of(paging, *arguments):
    status, out, _ = paging("--fit", "0.5", "--json", *arguments)
    assert status == 0
    (result,) = json.loads(out)
    return result


def test_the_contract(paging):
    result = result_of(paging, "--kernel", "saxpy")
    assert (result["kernel"], result["class"], result["classified_as"]) == ("saxpy", "regular", "regular")
    assert 0.6 < result["baseline"] < 0.7 and 0.95 < result["etc"] <= 1


def test_a_trace_and_the_switches(paging, tmp_path):
    plain = result_of(paging, "--trace", "t.csv")
    assert (plain["class"], plain["classified_as"], plain["footprint_mib"]) == (None, "sharing", 4)
    assert (plain["techniques"], plain["compression_ratio"]) == (["proactive_eviction"], None)
    off = result_of(paging, "--trace", "t.csv", "--no-proactive-eviction", "--throttling")
    assert off["techniques"] == ["throttling"]
    assert off["etc"] == off["baseline"] < plain["etc"]
    (tmp_path / "zeros").write_bytes(bytes(5000))
    zeros = result_of(paging, "--trace", "t.csv", "--contents", "zeros")
    assert (zeros["compression_ratio"], zeros["etc_faults"], zeros["baseline_faults"]) == (8, 64, 128)


def test_the_table(paging):
    _, out, _ = paging("--trace", "t.csv", "--fit", "1")
    assert " ".join(out.splitlines()[1].split()) == "t.csv - sharing 4.0 - 1.000 1.000 +0% none"


@pytest.mark.parametrize(
    "saved",
    [
        b"launch,warp,addresses,arithmetic\n3,0,0x1000 0x1004 0x2000,5\n3,0,0x1080,\n7,9,0x3000,\n",
        b"Warp;Launch;Addresses;Arithmetic\r\n9;7;12288.0\r\n\r\n0;3;4096 4100 8192 0;5\r\n0;3;0X1080\r\n",
        "Mine\nlaunch\twarp\taddresses\tarithmetic\n3\t0\t0x2000 0x1000\t5\n3\t0\t4224\n7\t9\t12288".encode(
            "utf-16"
        ),
    ],
)
def test_a_trace_however_it_was_saved(saved, tmp_path):
    (tmp_path / "t.csv").write_bytes(saved)
    launches = trace.read_trace(tmp_path / "t.csv").launches
    assert [launch.warps for launch in launches] == [[[Step([1, 2], 8, 2, 1)]], [[Step([3], 1, 1, 0)]]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0,0,0xZZ", "'0xZZ' is not an address"),
        ("0,0,1.4E+14", "write all its digits"),
        ("0,0,65 536", "may be one address or several"),
        ("0,0,-4", "'-4' is not an address"),
        ("0,0,", "0 addresses"),
        ("0,0,0 0x0", "every address is 0"),
        ("0,0," + "64 " * 33, "33 addresses"),
        ("0,0,64,128", "4 cells under 3 columns"),
        (",0,64", "launch is empty"),
        ("0,1.5,64", "must be a whole number"),
        ("0,-1,64", "warp is -1"),
    ],
)
def test_a_malformed_trace_names_its_line(paging, tmp_path, line, message):
    (tmp_path / "t.csv").write_text(f"{HEADER}0,0,64\n\n{line}\n")
    status, out, err = paging("--trace", "t.csv")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert "t.csv, line 4: " in err and message in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--fit 50", "from 0.05 to 1"),
        ("--fit nan", "finite"),
        ("--kernel atx", "did you mean 'atax'"),
        ("--trace absent.csv", "cannot read absent.csv"),
        ("--trace header.csv", "has no accesses"),
        ("--trace huge.csv", "over the limit of 32 MiB"),
        ("--trace t.csv --compression", "--contents"),
        ("--trace t.csv --contents header.csv", "less than one page"),
        ("--trace t.csv --contents absent", "cannot read absent"),
        ("--contents t.csv", "give --trace too"),
    ],
)
def test_bad_arguments(paging, tmp_path, arguments, message):
    (tmp_path / "header.csv").write_text(HEADER)
    with (tmp_path / "huge.csv").open("wb") as huge:
        huge.truncate(trace.MAX_FILE_BYTES + 1)
    status, out, err = paging(*arguments.split())
    assert (status, out) == (2, "")
    assert message in err


def test_endless_arithmetic(paging, tmp_path):
    (tmp_path / "t.csv").write_text("launch,warp,addresses,arithmetic\n0,0,64,1e11\n")
    assert "line 2: arithmetic is 1e11, but must be from 0 to 10000" in paging("--trace", "t.csv")[2]


def test_too_many_touches(paging, monkeypatch):
    monkeypatch.setattr(trace, "MAX_TOUCHES", 100)
    status, _, err = paging("--trace", "t.csv")
    assert status == 2
    assert "line 102: the trace passes the limit of 100" in err
