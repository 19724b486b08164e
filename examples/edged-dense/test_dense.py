from edged.engines.conformance import suite

test_conformance = suite("dense")
