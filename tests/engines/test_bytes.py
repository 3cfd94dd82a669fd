"""With bytes that are not UTF-8 in play, a command writes what bash would, or nothing."""

import re

import pytest

from computer_host._engines.shell.syntax import BYTE_SAFE
from tests.engines.test_against_bash import bash, compare, light  # noqa: F401

pytestmark = pytest.mark.asyncio(loop_scope="module")

EXACT = r"""
cat FILE | cat -n > a; head -n 2 FILE FILE > b; cat FILE | head -c 4 > c; cat FILE | tail -n +2 > d
grep -an b FILE > a; cat FILE | grep -av x > b; tr -d '\r' < FILE > c; tr a-z A-Z < FILE > d
cat FILE | base64 > a; base32 FILE | base32 -d > b; cat FILE | od -An -tx1 > c
cat FILE | gzip | gunzip > a; cat FILE | bzip2 | bunzip2 > b; cat FILE | bzip2 | bzcat > c
cat FILE | dd > a; iconv -f latin1 -t utf-8 FILE > b; split -b 5 FILE part.
mkdir d; tar cf - FILE | tar xf - -C d; cat FILE | cmp - FILE > a; cat FILE | wc -c > b
for s in 1; do cat FILE | cksum; cat FILE | md5sum; cat FILE | sha1sum; done > a
f() { cat; }; f < FILE | sha256sum > a; (cat FILE) | { sha512sum; } > b
echo FILE | xargs cat > a; find FILE -exec cat {} + > b; timeout 9 cat FILE > c
cat FILE > /dev/null; cat FILE > "$(basename FILE).$(wc -c < FILE)"
cp FILE copy; mv FILE moved; sort fruit.txt > a
""".strip().split("\n")

ORDINARY = r"""
sort utf8.txt | gzip | gunzip > a
sort utf8.txt | base64 > a; x=$(sed s/x/y/ utf8.txt); echo "$x" | base64 > b
for f in utf8.txt crlf.txt; do sed s/x/y/ $f | base64 > $f.64; done
base64 utf8.txt | base64 -d | sed s/x/y/ > a
printf '\xc3\xa9\n' | sort | base64 > a
printf '\xe9' | base64 > a
x=$(echo Y2Fmw6kK | base64 -d); echo "$x" > a; head -c 5 utf8.txt | sed s/c/C/ > b
for f in utf8.txt crlf.txt; do sort $f | gzip > $f.gz; done; rm *.gz
sed s/x/o/ <<< 6Qx= | base64 -d > a; ls src | sort > b
tar czf t.tgz src; ls src | sort > a; rm t.tgz
x=$(echo 6Qo= | base64 -d | base64); echo $x > a
seq 2 | while read -r n; do head -c $n fruit.txt | sed s/p/P/; done
seq 2 | while read -r n; do echo aGkK | base64 -d | base64 | base64 -d | sed s/h/$n/; done > a
for n in 1 2; do head -c $n fruit.txt | sed s/p/P/; done > a
c='\033[1m'; echo -e "${c}x" | sed s/x/y/ > a; printf '%.2s\n' abc | sort > b
printf '%s\n' 'tar czf t.tgz src' 'echo 6Qo= | base64 -d > a' 'ls src | sort > b' >s; sh s; rm t.tgz
echo 4142 | xxd -r -p | sed s/A/a/ > a
grep -rh --exclude=a 'TODO one' . > a
mkdir t; cp all.bin src/a.py t; grep -rn TODO t | sort | cut -d: -f1,2 > a
mkdir t; cp all.bin src/a.py t; grep -rl TODO t | xargs sed -i s/TODO/DONE/
mkdir t; cp all.bin t; grep -r ABC t | sort | base64 > a
set -e; grep -r none src || echo $? > a; echo x | grep x > b; grep -r none src; echo on > c
""".strip().split("\n")

REFUSED = r"""
echo 6Qo= | base64 -d | sed 's/[^ -~]/?/g' > out
echo 6Qo= | base64 -d | awk '{ print length }' > out
echo 6Qo= | base64 -d > /tmp/a; sed 's/[^ -~]/?/g' /tmp/a > out
cd /tmp; echo 6Qo= | base64 -d > a; sed 's/[^ -~]/?/g' a > /workspace/here/out
{ echo 6Qo= | base64 -d; } 2> /dev/null | sed 's/[^ -~]/?/g' > out
f() { sed 's/[^ -~]/?/g'; }; echo 6Qo= | base64 --decode | f > out
sed 's/[^ -~]/?/g' <(echo 6Qo= | base64 -d) > out
echo 6Qo= | timeout 9 base64 -d | sed 's/[^ -~]/?/g' > out
echo 'echo 6Qo= | base64 -d' | bash | sed 's/[^ -~]/?/g' > out
d=-d; echo 6Qo= | base64 $d | sed 's/[^ -~]/?/g' > out
c=base64; echo 6Qo= | $c -d | sed 's/[^ -~]/?/g' > out
tail -c 4 utf8.txt | sed 's/[^ -~]/?/g' > out
dd if=utf8.txt bs=4 count=1 | sed 's/[^ -~]/?/g' > out
printf '%.1s' é | sed 's/[^ -~]/?/g' > out
e='\xe9'; echo -e "$e" | sed 's/[^ -~]/?/g' > out
tar cf /tmp/a utf8.txt; gzip /tmp/a; sed 's/[^ -~]/?/g' /tmp/a.gz > out
sort cp1252.txt | gzip > out
sort cp1252.txt | base64 > out
sed s/x/y/ < utf16.txt | sha256sum > out
sed 's/[^ -~]/?/g' cp1252.txt > out
awk '{ print length }' cp1252.txt > out
cat all.bin | tee /dev/null | bzip2 > out
x=$(cat cp1252.txt); echo "$x" | base64 > out
echo "$(< cp1252.txt)" | base64 > out
base64 <<< "$(cat cp1252.txt)" > out
read -r x < cp1252.txt; echo "$x" | base64 > out
exec < cp1252.txt; base64 > out
c=sort; $c cp1252.txt | base64 > out
bash -c 'sort cp1252.txt' | base64 > out
echo cp1252.txt | xargs -n 1 sort | base64 > out
cat cp1252.txt | xargs | base64 > out
find cp1252.txt -exec sort {} + | base64 > out
sort cp1252.txt > /tmp/a; tar cf out /tmp/a
grep -ao 'caf.' cp1252.txt | base64 > out
grep -ra ABC . | sort | base64 > out
grep -r TODO src; sort all.bin | base64 > out
sort all.bin | grep -r -e . src - | base64 > out
tar cf - cp1252.txt | tar xOf - | base64 > out
printf '\351\n' | sort | gzip > out
h=e9; printf "\\x$h" | sort | base64 > out
echo 6Qo= | base64 -d | sort | base64 > out
x=$(echo 6Qo= | base64 -d); echo "$x" | base64 > out
bash -c 'echo 6Qo= | base64 -d | sort | gzip' > out
bash nul.sh | gzip > out
gzip -c fruit.txt | sort | base64 > out
head -c 4 utf8.txt | sort | base64 > out
head -c 999 /dev/urandom | sort | base64 > out
echo $'\xe9' | base64 > out
tr x '\351' < unended.txt | base64 > out
echo e9 | xxd -r -p | base64 > out
iconv -f utf-8 -t latin1 utf8.txt > out
""".strip().split("\n")


@pytest.mark.parametrize(
    "snippet",
    [each.replace("FILE", name) for each in EXACT for name in ("cp1252.txt", "all.bin")] + ORDINARY,
)
async def test_exact_commands_write_what_bash_writes(light, bash, tmp_path, snippet):  # noqa: F811
    await compare(light, bash, tmp_path, snippet)


@pytest.mark.parametrize("snippet", REFUSED)
async def test_loss_is_refused_though_it_leaves_no_mark(light, bash, tmp_path, snippet):  # noqa: F811
    await compare(light, bash, tmp_path, snippet, refused=True)


async def test_every_command_that_is_trusted_with_bytes_is_compared():
    assert set(re.findall(r"\w+", " ".join(EXACT))) >= BYTE_SAFE


async def test_input_scripts_and_names_count_too(light):  # noqa: F811
    await light.fs.write_text("more/run", "echo 6Qo= | base64 -d | sort | base64 > out\n")
    await light.fs.write_bytes(b"more/d/caf\xe9", b"")
    for command, stdin in [
        ("sort | base64 > out", b"\xe9\n"),
        ("bash run", b""),
        ("ls d | base64 > out", b""),
    ]:
        result = await light.exec(command, cwd="more", stdin=stdin)
        assert result.exit_code == 1 and "not UTF-8" in result.stderr, command
        assert not await light.fs.exists("more/out")
