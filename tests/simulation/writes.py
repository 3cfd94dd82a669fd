"""Which writes must still exist. It knows nothing of how merging works.

Every write is a word that no other write has. A word may vanish only if somebody who could see
it chose to destroy it, or if it was lost in a way that the promises allow.
"""

import re

WORD_SIZE = 5
_WORD = re.compile(rb"<\d{3}>")


def words_in(data):
    return set(_WORD.findall(data))


class Writes:
    def __init__(self, names):
        self.names = names  # Those that writers choose from.
        self.written = set()
        self.excused = set()

    def word(self):
        self.written.add(word := b"<%03d>" % len(self.written))
        return word

    def overwritten(self, before, after):
        self.excused |= words_in(before) - words_in(after)

    def missing(self, kept):
        return self.written - self.excused - kept
