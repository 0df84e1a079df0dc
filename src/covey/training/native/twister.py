"""Dropout masks, drawn exactly as torch's CPU generator draws them, but many at a time.

The generator is Matsumoto and Nishimura's Mersenne Twister. It works here on the bytes of
`Generator.get_state()`, seen as 64-bit words, so that torch can go on from where this stops.
"""

from typing import Any

from covey.training.kernels.compiling import inlined

BITS = 53
"""A draw is a whole number of so many bits, made of two words."""

_LEFT, _NEXT, _WORDS = 1, 2, 3
_SEEDED = 1 << 32  # a flag that shares a word with the count of those left
_SIZE, _AHEAD = 624, 397


@inlined
def draw_masks(state: Any, bound: int, masks: Any, count: int) -> None:
    """Write 1 for each of `count` draws that is below the bound, and 0 for the others."""
    words, position, done = state + _WORDS, _SIZE + 1 - state[_LEFT] % _SEEDED, 0
    while done < count:
        pairs, source, target = (_SIZE - position) // 2, words + position, masks + done
        pairs = min(pairs, count - done)
        for i in range(pairs):
            target[i] = _joined(source[2 * i], source[2 * i + 1]) < bound
        position, done = position + 2 * pairs, done + pairs
        if done < count:
            last, position = words[_SIZE - 1], _SIZE - position
            _twist(words)
            if position:  # one word was left over
                masks[done] = _joined(last, words[0]) < bound
                done += 1
    state[_LEFT], state[_NEXT] = _SEEDED + _SIZE + 1 - position, position


@inlined
def _joined(high: int, low: int) -> int:
    return (_tempered(high) << 32 | _tempered(low)) & ((1 << BITS) - 1)


@inlined
def _tempered(word: int) -> int:
    word &= 0xFFFFFFFF
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ word >> 18


@inlined
def _twist(words: Any) -> None:
    for i in range(_SIZE - _AHEAD):
        words[i] = words[i + _AHEAD] ^ _mixed(words[i], words[i + 1])
    for i in range(_SIZE - _AHEAD, _SIZE - 1):
        words[i] = words[i + _AHEAD - _SIZE] ^ _mixed(words[i], words[i + 1])
    words[_SIZE - 1] = words[_AHEAD - 1] ^ _mixed(words[_SIZE - 1], words[0])


@inlined
def _mixed(word: int, following: int) -> int:
    return (word & 0x80000000 | following & 0x7FFFFFFF) >> 1 ^ -(following & 1) & 0x9908B0DF
