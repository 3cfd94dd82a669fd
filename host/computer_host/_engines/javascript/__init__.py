"""QuickJS, compiled to WebAssembly, in a worker that the host moves one step at a time."""
