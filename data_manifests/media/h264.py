"""Which packets of an H.264 stream hold only the second field of a frame.

Camcorders and broadcasters code the two fields of a frame as two pictures. FFmpeg hands over a packet for each, and
says so nowhere, so the headers are read here. The syntax is that of ITU-T H.264, sections 7.3.2.1.1 and 7.3.3.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

START_CODE = re.compile(b"\x00\x00\x01")
SLICE_TYPES, SEQUENCE_TYPE = (1, 2, 5), 7  # of network abstraction layer (NAL) units
PROFILES_WITH_CHROMA_FORMAT = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
SEQUENCE_HEADER_BYTES, SLICE_HEADER_BYTES = 1024, 24  # enough to reach what is read of each


class _Sequence(NamedTuple):
    """What a sequence parameter set says about the slice headers that follow it."""

    has_colour_planes: bool
    frame_number_bits: int
    allows_fields: bool


class _Field(NamedTuple):
    frame_number: int
    is_bottom: bool


class FieldPairing:
    """Is shown every packet of one stream, in the file's order."""

    def __init__(self, extradata: bytes) -> None:
        self._sequence = _Sequence(False, 0, allows_fields=False)
        self._first_field: _Field | None = None
        self._length_bytes = 0  # MP4 and Matroska put each unit's length before it, where others have a start code
        if extradata.startswith(b"\x01") and len(extradata) > 8:
            self._length_bytes = (extradata[4] & 3) + 1
            extradata = b"\x00\x00\x01" + extradata[8:]
        self._first_slice(_after_start_codes(memoryview(extradata)))

    @property
    def allows_fields(self) -> bool:
        return self._sequence.allows_fields

    def is_second_field(self, packet: memoryview, is_keyframe: bool) -> bool:
        if not is_keyframe and not self.allows_fields:  # only a key frame can change that
            return False
        units = _after_lengths(packet, self._length_bytes) if self._length_bytes else _after_start_codes(packet)
        header = self._first_slice(units)
        field = _field_of(header, self._sequence) if header and self.allows_fields else None
        if field and self._first_field == _Field(field.frame_number, not field.is_bottom):
            self._first_field = None
            return True
        self._first_field = field
        return False

    def _first_slice(self, units: Iterator[memoryview]) -> bytes | None:
        """The start of its header. A sequence parameter set on the way is noted."""
        for unit in filter(None, units):
            kind = unit[0] & 0x1F
            if kind == SEQUENCE_TYPE:
                self._sequence = _read_sequence(bytes(unit[1:SEQUENCE_HEADER_BYTES]).partition(b"\x00\x00\x01")[0])
            elif kind in SLICE_TYPES:
                return bytes(unit[1:SLICE_HEADER_BYTES])
        return None


def _after_start_codes(data: memoryview) -> Iterator[memoryview]:
    for start in START_CODE.finditer(data):
        yield data[start.end() :]


def _after_lengths(data: memoryview, length_bytes: int) -> Iterator[memoryview]:
    while data:
        length = int.from_bytes(data[:length_bytes])
        yield data[length_bytes : length_bytes + length]
        data = data[length_bytes + length :]


class _Bits:
    """Past the end there are only ones, so that a damaged header gives small numbers and no error."""

    def __init__(self, escaped: bytes) -> None:
        data = escaped.replace(b"\x00\x00\x03", b"\x00\x00")
        self._digits = f"{int.from_bytes(data):0{8 * len(data)}b}"
        self._place = 0

    def fixed(self, bits: int) -> int:
        digits = self._digits[self._place : self._place + bits]
        self._place += bits
        return int("0" + digits.ljust(bits, "1"), 2)

    def unsigned(self) -> int:
        """An exponential Golomb code."""
        zeros = 0
        while not self.fixed(1):
            zeros += 1
        return 2**zeros - 1 + self.fixed(zeros)

    def signed(self) -> int:
        code = self.unsigned()
        return (code + 1) // 2 if code % 2 else -(code // 2)

    def skip_codes(self, number: int) -> None:
        for _ in range(number):
            self.unsigned()


@functools.lru_cache(maxsize=8)
def _read_sequence(header: bytes) -> _Sequence:
    bits = _Bits(header)
    has_colour_planes = False
    profile = bits.fixed(8)
    bits.fixed(16)  # constraints and level
    bits.skip_codes(1)  # its id
    if profile in PROFILES_WITH_CHROMA_FORMAT:
        is_444 = bits.unsigned() == 3
        has_colour_planes = is_444 and bool(bits.fixed(1))
        bits.skip_codes(2)  # bit depths
        bits.fixed(1)  # lossless coding
        if bits.fixed(1):
            _skip_scaling_lists(bits, 12 if is_444 else 8)
    frame_number_bits = min(bits.unsigned() + 4, 16)
    _skip_picture_order(bits)
    bits.skip_codes(1)  # reference frames
    bits.fixed(1)  # gaps in the frame numbers
    bits.skip_codes(2)  # width and height
    return _Sequence(has_colour_planes, frame_number_bits, allows_fields=not bits.fixed(1))


def _skip_scaling_lists(bits: _Bits, lists: int) -> None:
    for place in range(lists):
        if not bits.fixed(1):
            continue
        scale = 8
        for _ in range(16 if place < 6 else 64):
            scale = (scale + bits.signed()) % 256
            if scale == 0:  # the rest of the list repeats its last value
                break


def _skip_picture_order(bits: _Bits) -> None:
    kind = bits.unsigned()
    if kind == 0:
        bits.skip_codes(1)
    elif kind == 1:
        bits.fixed(1)
        bits.skip_codes(2)
        bits.skip_codes(min(bits.unsigned(), 255))


def _field_of(slice_header: bytes, sequence: _Sequence) -> _Field | None:
    """None for a picture that is a whole frame."""
    bits = _Bits(slice_header)
    bits.skip_codes(3)  # first macroblock, slice type and picture parameter set
    if sequence.has_colour_planes:
        bits.fixed(2)
    frame_number = bits.fixed(sequence.frame_number_bits)
    if not bits.fixed(1):
        return None
    return _Field(frame_number, is_bottom=bool(bits.fixed(1)))
