import os
import uuid

import pytest

from tests.trino_cluster import Trino
from tests.upstream import Upstream, new_database


@pytest.fixture(scope="session")
def trino(tmp_path_factory):
    if not {"CALWATCH_TEST_TRINO_HOME", "CALWATCH_TEST_POSTGRES"} <= set(os.environ):
        pytest.skip("no Trino; set CALWATCH_TEST_TRINO_HOME and CALWATCH_TEST_POSTGRES")
    home, folder = os.environ["CALWATCH_TEST_TRINO_HOME"], tmp_path_factory.mktemp("trino")
    with (
        new_database(os.environ["CALWATCH_TEST_POSTGRES"]) as url,
        Trino(home, folder, url) as cluster,
    ):
        yield cluster


@pytest.fixture
def on_trino(trino):
    return Upstream(trino.postgres, trino.url, schema=f"s{uuid.uuid4().hex}")


@pytest.fixture
def on_postgresql(postgres):
    return Upstream(postgres, schema="risk")


@pytest.fixture(params=["on_postgresql", "on_trino"])
def warehouse(request):
    return request.getfixturevalue(request.param)
