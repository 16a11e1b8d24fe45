import pytest

from testkit.public_models import PublicModel, public_models


@pytest.fixture(params=public_models(), ids=lambda model: model.file)
def public_model(request: pytest.FixtureRequest) -> PublicModel:
    """Runs the test once for each public model."""
    return request.param
