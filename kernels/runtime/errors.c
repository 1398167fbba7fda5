/* The calling thread's last failure. */
#include <stdarg.h>
#include <stdio.h>

#include "runtime.h"

static _Thread_local char message[4096];

const char *at_error(void) { return message; }

int at_fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    return -1;
}

void *at_out_of_memory(void) {
    at_fail("out of memory");
    return NULL;
}
