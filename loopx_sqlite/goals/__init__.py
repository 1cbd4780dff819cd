"""Where a Goal lives: registry, fence, selector, witness, and the records it keeps."""
