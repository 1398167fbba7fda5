/* Passes frames between the host and the workers, holds the workers to their deadlines, and ends with the host.
 *
 * Deadlines are kept here, so a slow link is never blamed on a candidate. This process loads no driver and runs no
 * kernel, so it can always answer, and always clean up.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "runner.h"

enum { SILENT_SECONDS = 60, PIECE = 1 << 16 }; /* a host that has sent nothing for so long is gone */

typedef struct {
    pid_t process;
    int socket, busy;
    frame request;
    double started;
} worker;

static worker workers[WORKERS];
static double last_sent;

/* Reads or writes all of it, or returns -1. */
static int transfer(int descriptor, void *data, size_t bytes, int writing) {
    for (char *at = data, *end = at + bytes; at < end;) {
        ssize_t done = writing ? write(descriptor, at, (size_t)(end - at)) : read(descriptor, at, (size_t)(end - at));
        if (done <= 0 && !(done < 0 && errno == EINTR)) return -1;
        if (done > 0) at += done;
    }
    return 0;
}

/* ---- In a worker ---- */

static void serve(int socket) {
    int silence = open("/dev/null", O_RDWR);
    for (int stream = 0; stream < 3; stream++) dup2(silence, stream);
    for (int number = 1; number < 32; number++) signal(number, SIG_DFL); /* Android's would write a tombstone */
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    for (frame head; transfer(socket, &head, sizeof head, 0) == 0;) {
        growing request = {0}, reply = {0};
        if (transfer(socket, grow(&request, head.bytes), head.bytes, 0)) break;
        head.kind = execute_commands(request.data, request.bytes, &reply) ? FAILED : DONE;
        head.bytes = head.kind == DONE ? reply.bytes : strlen(at_error());
        void *content = head.kind == DONE ? reply.data : (void *)at_error();
        if (transfer(socket, &head, sizeof head, 1) || transfer(socket, content, head.bytes, 1)) break;
        free(request.data);
        free(reply.data);
    }
    _exit(0);
}

/* ---- In the first process ---- */

/* Also ends what its driver started. Returns how it ended. One that is stuck in a driver is left behind. */
static int stop_worker(worker *w) {
    int status = SIGKILL;
    if (!w->process) return 0;
    kill(-w->process, SIGKILL);
    for (int look = 0; look < 2000 && waitpid(w->process, &status, WNOHANG) == 0; look++) poll(NULL, 0, 1);
    close(w->socket);
    w->process = w->busy = 0;
    return status;
}

static void leave(int status) {
    for (int i = 0; i < WORKERS; i++) stop_worker(&workers[i]);
    _exit(status);
}

static void start_worker(worker *w) {
    int ends[2];
    pid_t parent = getpid();
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) || (w->process = fork()) < 0) w->process = 0, leave(1);
    setpgid(w->process, 0); /* on both sides, so that it holds whichever runs first */
    close(ends[!!w->process]);
    w->socket = ends[!w->process];
    if (w->process) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(0);
    serve(w->socket);
}

static void to_host(frame head, char *content) {
    head.magic = MAGIC;
    if (transfer(STDOUT_FILENO, &head, sizeof head, 1)) leave(0);
    for (size_t done = 0; done < head.bytes; done += PIECE) {
        if (transfer(STDOUT_FILENO, content + done, head.bytes - done < PIECE ? head.bytes - done : PIECE, 1)) leave(0);
        alarm(SILENT_SECONDS);
    }
    last_sent = at_now();
}

static void beat(void) {
    if (at_now() - last_sent > 1) to_host((frame){.kind = BEAT}, NULL);
}

static void from_host(void) {
    static char piece[PIECE];
    frame head;
    if (transfer(STDIN_FILENO, &head, sizeof head, 0) || head.magic != MAGIC || head.worker >= WORKERS) leave(0);
    alarm(SILENT_SECONDS);
    worker *w = &workers[head.worker];
    if (head.kind == STOP) stop_worker(w);
    if (head.kind != REQUEST) return;
    if (!w->process) start_worker(w);
    transfer(w->socket, &head, sizeof head, 1); /* if it has died, that shows when its reply is read */
    for (size_t left = head.bytes, bytes; (bytes = left < PIECE ? left : PIECE); left -= bytes) {
        if (transfer(STDIN_FILENO, piece, bytes, 0)) leave(0);
        transfer(w->socket, piece, bytes, 1);
        alarm(SILENT_SECONDS);
        beat();
    }
    w->request = head, w->started = at_now(), w->busy = 1;
}

static void answer(worker *w, uint32_t kind, int detail, const growing *content) {
    frame head = {0, kind, w->request.worker, w->request.serial, at_now() - w->started, detail, content->bytes};
    w->busy = 0;
    to_host(head, content->data);
}

static void from_worker(worker *w) {
    frame head;
    growing content = {0};
    int whole = transfer(w->socket, &head, sizeof head, 0) == 0 && head.magic == MAGIC;
    if (whole && transfer(w->socket, grow(&content, head.bytes), head.bytes, 0) == 0) {
        answer(w, head.kind, 0, &content);
    } else {
        int status = stop_worker(w), exited = WIFEXITED(status);
        answer(w, exited ? EXITED : CRASHED, exited ? WEXITSTATUS(status) : WTERMSIG(status), &(growing){0});
    }
    free(content.data);
}

int main(void) {
    static char greeting[] = "\nautotune started\n";
    const int endings[] = {SIGHUP, SIGINT, SIGTERM, SIGALRM};
    for (int i = 0; i < 4; i++) signal(endings[i], leave);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
    alarm(SILENT_SECONDS);
    if (transfer(STDOUT_FILENO, greeting, sizeof greeting - 1, 1)) return 1;
    for (;;) {
        struct pollfd watched[WORKERS + 1] = {[WORKERS] = {STDIN_FILENO, POLLIN, 0}};
        double wait = 1;
        for (int i = 0; i < WORKERS; i++) {
            const worker *w = &workers[i];
            double left = w->started + w->request.seconds - at_now();
            watched[i] = (struct pollfd){w->busy ? w->socket : -1, POLLIN, 0};
            if (w->busy && left < wait) wait = left > 0 ? left : 0;
        }
        poll(watched, WORKERS + 1, 1 + (int)(1e3 * wait));
        double now = at_now();
        for (int i = 0; i < WORKERS; i++) {
            worker *w = &workers[i];
            if (watched[i].revents) {
                from_worker(w);
            } else if (w->busy && now > w->started + w->request.seconds) {
                stop_worker(w);
                answer(w, HUNG, 0, &(growing){0});
            }
        }
        if (watched[WORKERS].revents) from_host();
        beat();
    }
}
