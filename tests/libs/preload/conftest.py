from contextlib import ExitStack

import pytest

from slicewise.preload import overflow_environment, recording_environment
from tests.libs.preload.rig import Program, library, stub_driver


@pytest.fixture
def report(tmp_path):
    return tmp_path / "ledger"


@pytest.fixture
def overflow(report):
    """The stub's whole device as the slice. Its context takes 10 MiB, so 140 can be allocated."""

    def variables(access="", host_mib=50, **more):
        return overflow_environment(
            library(), slice_mib=100, host_mib=host_mib, access=access, report_file=report, **more
        )

    return variables


@pytest.fixture
def start(overflow, report):
    """Starts another process of one job."""
    with ExitStack() as stack:

        def start_program(route="v2", *, record=False, cuda_11=False, **settings):
            variables = (
                recording_environment(library(), report_file=report) if record else overflow(**settings)
            )
            program = Program(variables, route, stub_driver(cuda_11=cuda_11))
            stack.enter_context(program.process)
            return program

        yield start_program
