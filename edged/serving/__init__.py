"""Serving, whatever the protocol.

A request goes from `core` (checked, cut into tasks) to `scheduling` (admitted, queued, batched), over a
socket to a lane of a worker process (`worker.lane`: decoded, run, ranked), and back the same way.
"""
