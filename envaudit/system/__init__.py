"""What every stage needs of the operator's machine: a cache, safe writes, temporary folders."""
