"""Shell scripts that read and write the file "$1" as commands see it. They exit with an errno."""

# "$2", if it is given, is the most bytes to read.
READ = """
[ -d "$1" ] && exit 21; [ -e "$1" ] || exit 2; [ -r "$1" ] || exit 13
if [ "$2" ]; then head -c "$2"; else cat; fi <"$1" || exit 5
"""
WRITE = """
[ -d "$1" ] && exit 21; mkdir -p -- "$(dirname -- "$1")" && cat >"$1" || exit 13
"""
