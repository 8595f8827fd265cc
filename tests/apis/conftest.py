import pytest

from tests.apis.reading import messages, responses


@pytest.fixture(params=[messages, responses], ids=["messages", "responses"], scope="session")
def api(request):
    return request.param
