"""What a terminal shows, kept so that another can be made to show it. There is no I/O here.

A watcher gets a program's own bytes, so whatever its terminal can do works. This model serves only
those who arrive late or fall behind. The Python emulators that we know of are copyleft, or keep no
alternate screen and no input modes, and none writes its state out again.

    sequences   the syntax of escape sequences, and the questions among them
    modes       what a program has switched on, and how to switch that on or off elsewhere
    grid        rows of cells, and the pens that they were written with
    screen      obeys output, and draws the result
"""
