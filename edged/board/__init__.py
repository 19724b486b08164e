"""The machine underneath: its cores, memory and processes."""
