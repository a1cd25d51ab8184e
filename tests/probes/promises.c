/* Prints "ran", after the name of each promise that it finds broken.
 * Arguments: a file outside the grants, and a process outside the run. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static void broken_if(int condition, const char *promise) {
    if (condition) puts(promise);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int descriptors = 0, interfaces = 0;
    for (int fd = 3; fd < 256; fd++) descriptors += fcntl(fd, F_GETFD) != -1;
    struct ifaddrs *list = NULL;
    if (getifaddrs(&list) == 0)
        for (; list; list = list->ifa_next) interfaces += strcmp(list->ifa_name, "lo") != 0;
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct held[2] = {0};
    syscall(SYS_capget, &header, held);

    broken_if(descriptors, "descriptor");
    broken_if(interfaces, "network");
    broken_if(getenv("TOKEN") != NULL, "variable");
    broken_if(open(".env", O_RDONLY) != -1, "hidden");
    broken_if(open(argv[1], O_RDONLY) != -1, "outside");
    broken_if(open("file", O_WRONLY) != -1 || chmod("file", 0644) == 0, "writable");
    broken_if(open("/etc/shadow", O_RDONLY) != -1, "root");
    broken_if(held[0].permitted || held[1].permitted, "capability");
    broken_if(prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) != 1, "privileges");
    broken_if(kill(atoi(argv[2]), 0) == 0, "signal");
    broken_if(unshare(0) == 0, "filter");
    puts("ran");
    return 0;
}
