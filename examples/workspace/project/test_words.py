import unittest

from plural import plural  # type: ignore[import-not-found]


class Words(unittest.TestCase):
    def test_sedges(self) -> None:
        self.assertEqual(plural("sedge"), "sedges")
