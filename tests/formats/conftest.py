from tests.libs.gpu.conftest import double_dir, install, mps_folder  # noqa: F401
