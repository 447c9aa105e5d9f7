"""Many runs: sweeps, searches, statistics and reports."""
