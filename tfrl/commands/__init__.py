"""The bodies of the commands in `binaries/`, and the flags that they share."""
