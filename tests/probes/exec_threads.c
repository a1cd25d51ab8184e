// Execs from threads, in the ways that are hard for the gate.
//   swap ROUNDS PROGRAM GOOD BAD   a thread flips PROGRAM's argument during the exec
//   swap-path ROUNDS GOOD BAD ARG  a thread flips the program's path during the exec
//   spawn ROUNDS                   eight threads spawn `true` and a missing program
//   together ROUNDS                eight threads of one process exec at once
//   signals ROUNDS                 execs fail while signals arrive; none may be lost
// Prints how many rounds exited 0, exited otherwise, and were killed.
#define _GNU_SOURCE
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, SIGNALS = 200 };
static char **given;
static volatile char flipped[256];
static pthread_barrier_t barrier;
static volatile sig_atomic_t received;

static void set_flipped(const char *text) {
    for (size_t at = 0; at <= strlen(text); at++) flipped[at] = text[at];
}

static void *flip(void *choices) {
    pthread_barrier_wait(&barrier);
    for (unsigned turn = 0;; turn++) {
        set_flipped(((char **)choices)[turn % 2]);
        usleep(1);
    }
    return NULL;
}

static int exec_while_flipping(char **choices, char *path, char *argument) {
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    set_flipped(choices[0]);
    pthread_create(&thread, NULL, flip, choices);
    pthread_barrier_wait(&barrier);
    usleep(getpid() % 16 * 10);
    execv(path, (char *[]){"x", argument, NULL});
    return 1;
}

static void *spawn(void *unused) {
    pid_t child;
    int status;
    char *words[] = {"true", NULL};
    if (posix_spawnp(&child, "no-such-program", NULL, NULL, words, environ) != ENOENT) _exit(1);
    if (posix_spawnp(&child, "true", NULL, NULL, words, environ) != 0) _exit(2);
    if (waitpid(child, &status, 0) != child || status != 0) _exit(3);
    return unused;
}

static void *exec_together(void *unused) {
    pthread_barrier_wait(&barrier);
    execvp("true", (char *[]){"true", NULL});
    _exit(1);
    return unused;
}

static int in_threads(void *(*work)(void *), int main_too) {
    pthread_t threads[THREADS];
    pthread_barrier_init(&barrier, NULL, THREADS + main_too);
    for (int at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, work, NULL);
    if (main_too) work(NULL);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    return 0;
}

static void count_signal(int number) { received += number == SIGRTMIN; }

static int fail_under_signals(void) {
    sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART}, NULL);
    if (fork() == 0) {
        for (int sent = 0; sent < SIGNALS; usleep(20)) sent += sigqueue(getppid(), SIGRTMIN, (union sigval){0}) == 0;
        _exit(0);
    }
    while (waitpid(-1, NULL, WNOHANG) == 0) {
        execv("/no-such-program", (char *[]){"x", NULL});
        if (errno != ENOENT) return 1;
    }
    return received == SIGNALS ? 0 : 2;
}

static int play(const char *mode, int round) {
    if (!strcmp(mode, "swap")) return exec_while_flipping(given + 1, given[0], (char *)flipped);
    if (!strcmp(mode, "swap-path")) return exec_while_flipping(given, (char *)flipped, given[2]);
    if (!strcmp(mode, "spawn")) return in_threads(spawn, 0);
    if (!strcmp(mode, "together")) return in_threads(exec_together, round % 2);
    if (!strcmp(mode, "signals")) return fail_under_signals();
    return 64;
}

int main(int count, char **words) {
    int passed = 0, failed = 0, killed = 0, status;
    if (count < 3) return 64;
    given = words + 3;
    for (int round = 0; round < atoi(words[2]); round++) {
        if (fork() == 0) _exit(play(words[1], round));
        wait(&status);
        ++*(status == 0 ? &passed : WIFEXITED(status) ? &failed : &killed);
    }
    printf("%d %d %d\n", passed, failed, killed);
    return 0;
}
