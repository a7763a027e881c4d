"""Reports that were pickled with release 0.1 still open, and read as they did."""

import lzma
import pickle

import pytest

from tests.saved.reports import FIXTURE

STORED = pickle.loads(lzma.decompress(FIXTURE.read_bytes()))


@pytest.mark.parametrize("name", STORED)
def test_a_pickled_report_reads_as_it_did(name):
    content, text = STORED[name]
    assert str(pickle.loads(content)) == text
