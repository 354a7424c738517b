import pytest
from cluster import Site


@pytest.fixture
def site(root, postgres, temporal, database):
    yield (made := Site(root, postgres, temporal, database))
    made.dismiss()
