"""edged beside other servers. The code that those run is in benchmarks/user."""
