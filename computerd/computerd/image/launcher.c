/* The self-contained computerd: carries a Python, its libraries and the daemon, and becomes it.
 *
 * Each part is copied into a sealed file in memory, and the loader among them is exec'd. So the
 * daemon keeps this process id, takes nothing from the image, works on a read-only root, and runs
 * no code that a command could rewrite. pack.py writes parts.h.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct part {
    const char *name, *start, *end;
};

#include "parts.h" /* FIRST_FD, and the arrays parts, arguments and variables. */

#define COUNT(array) (sizeof(array) / sizeof *(array))
#ifndef MFD_EXEC
#define MFD_EXEC 0x10
#endif

static _Noreturn void fail(const char *what) {
    fprintf(stderr, "computerd: cannot %s: %s\n", what, strerror(errno));
    exit(2);
}

static void unpack(const struct part *part, int target) {
    int fd = memfd_create(part->name, MFD_ALLOW_SEALING | MFD_EXEC);
    if (fd < 0 && errno == EINVAL) /* Before Linux 6.3, which has no need of the flag. */
        fd = memfd_create(part->name, MFD_ALLOW_SEALING);
    if (fd < 0) fail("create an executable file in memory");
    for (const char *next = part->start; next < part->end;) {
        ssize_t written = write(fd, next, part->end - next);
        if (written < 0) fail("unpack itself");
        next += written;
    }
    if (fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
        dup2(fd, target) < 0)
        fail("seal its parts");
    if (fd != target) close(fd);
}

static int starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

int main(int argc, char **argv, char **envp) {
    int is_health_check = argc > 1 && strcmp(argv[1], "health") == 0;
    size_t envc = 0, kept = COUNT(variables);
    while (envp[envc]) envc++;
    const char **args = calloc(COUNT(arguments) + argc + 1, sizeof *args);
    const char **env = calloc(COUNT(variables) + envc + 1, sizeof *env);
    if (!args || !env) fail("allocate memory");

    memcpy(args, arguments, sizeof arguments);
    for (int i = 1; i < argc; i++) args[COUNT(arguments) + i - 1] = argv[i];

    /* What the image sets for its own Python and libraries is not meant for ours. */
    memcpy(env, variables, sizeof variables);
    for (char **each = envp; *each; each++)
        if (!starts_with(*each, "PYTHON") && !starts_with(*each, "LD_") &&
            !(is_health_check && starts_with(*each, "RPC_CLIENT_SECRET=")))
            env[kept++] = *each;

    if (access("/proc/self/fd", F_OK) < 0) fail("run without /proc");
    for (size_t i = 0; i < COUNT(parts); i++) unpack(&parts[i], FIRST_FD + i);
    fexecve(FIRST_FD, (char **)args, (char **)env);
    fail("start its interpreter");
}
