"""Tool calls that go on in the background: how they are run and stored, and the methods of both eras."""
