"""Reads pictures, and brings a set of them to one size, one set of channels and one range.

`collections` and `parquet` list the files, and `layout` finds their splits and classes. `decoding`
opens them through `formats` and cuts them by `framing`. `unifying` then chooses the set's `Space`.
"""
