import pytest

pytest.register_assert_rewrite("tests.formats.expecting", "tests.fixers.laws")
