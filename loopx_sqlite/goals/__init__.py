"""Where a Goal lives: registry, fence, selector and witness, and how a Goal is created."""
