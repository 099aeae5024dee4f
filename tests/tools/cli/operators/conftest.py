from tests.libs.gpu.conftest import double_dir, install, mps_folder  # noqa: F401
from tests.services.gateway.conftest import gateway  # noqa: F401
