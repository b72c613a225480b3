"""OTLP protobuf written byte by byte, for bodies that the library would not build, or not quickly."""


def field(number, content):
    head, length = bytearray([number << 3 | 2]), len(content)
    while length > 127:
        head.append(length & 127 | 128)
        length >>= 7
    head.append(length)
    return bytes(head) + content


def attribute(key, value):
    return field(9, field(1, key.encode()) + field(2, value))


def span_of(number, rest=b"", trace=1):
    return field(2, b"\x0a\x10" + trace.to_bytes(16) + b"\x12\x08" + number.to_bytes(8) + rest)


def request_of(*spans):
    return field(1, field(2, b"".join(spans)))
