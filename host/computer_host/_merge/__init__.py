"""The three-way merge behind undo and pull. It does no I/O: callers give it trees and contents."""
