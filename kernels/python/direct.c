/* A session's run as one built-in function of CPython, from a dict of arrays to another. ctypes and numpy's Python side
 * take a microsecond for each array, which is as long as a small model runs.
 *
 * It has no messages. Whatever is unusual, from a list in place of an array to a failed check, makes it return None with
 * nothing changed, and Python then does the run. Neither Python's headers nor numpy's need be installed: their
 * functions come as pointers, and all are of their stable ABIs. `autotune.native.direct` has the same structures.
 */
#include <string.h>

#include "runtime.h"

typedef struct {
    intptr_t references;
    void *type;
} py_object;

typedef struct {
    py_object head;
    char *data;
    int rank;
    intptr_t *shape, *strides;
    void *base, *dtype;
    int flags;
} py_array;

enum { PY_ONE_ARGUMENT = 8, PY_CONTIGUOUS = 0x1, PY_ALIGNED = 0x100, PY_WRITABLE = 0x400, PY_MOST_AXES = 64 };

typedef struct {
    void *none, *dict_type, *array_type, *byte_dtype, *steps_name, *entry_name;
    void *(*new_function)(const void *definition, void *self, void *module);
    void (*keep)(void *object);
    void (*drop)(void *object); /* takes NULL too */
    void *(*call)(void *function);
    void *(*attribute)(void *object, void *name);
    void *(*pointer)(void *number);
    void *(*tuple_item)(void *tuple, intptr_t index);
    int (*append)(void *list, void *item);
    intptr_t (*list_size)(void *list);
    void *(*new_dict)(void);
    intptr_t (*dict_size)(void *dict);
    void *(*dict_item)(void *dict, void *key);
    int (*set_item)(void *dict, void *key, void *value);
    void (*clear_error)(void);
    void *(*leave_python)(void);
    void (*enter_python)(void *thread);
    py_array *(*new_array)(void *type, void *dtype, int rank, const intptr_t *shape, const intptr_t *strides, void *data,
                           int flags, void *like); /* takes over a reference to the dtype */
    unsigned char (*are_equivalent)(void *dtype, void *other);
    int (*set_base)(py_array *array, void *base); /* takes over the reference */
} py_interface;

static py_interface py;

typedef struct {
    void *name, *dtype; /* no name: an output that the caller does not get */
    const intptr_t *shape; /* with open sizes, only a state's counts */
    int64_t rank, value_bytes, is_fault;
    int64_t late;  /* which of an open plan's results has its place in the arena, or -1 */
    char *state;   /* where it lies in a run that carries the states, if it is one */
} direct_tensor;

typedef struct {
    const direct_tensor *tensors; /* the inputs, and then the outputs */
    int64_t inputs, outputs, is_open, sizes, results, aligned_from;
    void *idle, *take; /* the list of bound programs that no thread is running, and its `pop` */
    int64_t states, state_bytes;
    char *now, *next;
    void *lock, *unlock;
} direct_session;

static int has_shape(const direct_tensor *tensor, const intptr_t *shape) {
    return !tensor->rank || !memcmp(shape, tensor->shape, tensor->rank * sizeof *shape);
}

static int is_ready(const direct_session *session, const direct_tensor *tensor, const py_array *x) {
    if (!x || x->head.type != py.array_type || x->rank != tensor->rank || ~x->flags & (PY_CONTIGUOUS | PY_ALIGNED)) return 0;
    return (x->dtype == tensor->dtype || py.are_equivalent(x->dtype, tensor->dtype)) &&
           (session->is_open || has_shape(tensor, x->shape));
}

static intptr_t count_of(const direct_tensor *tensor, const intptr_t *shape) {
    intptr_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++) count *= shape[axis];
    return count;
}

static py_array *empty_array(void *dtype, int rank, const intptr_t *shape, void *data) {
    py.keep(dtype);
    return py.new_array(py.array_type, dtype, rank, shape, NULL, data, data ? PY_WRITABLE : 0, NULL);
}

/* A large one starts on a cache line, or each of its vectors would straddle two. */
static py_array *new_output(const direct_session *session, const direct_tensor *tensor, const intptr_t *shape) {
    intptr_t count = count_of(tensor, shape), bytes = count * tensor->value_bytes + 64;
    if (count < session->aligned_from) return empty_array(tensor->dtype, (int)tensor->rank, shape, NULL);
    py_array *memory = empty_array(py.byte_dtype, 1, &bytes, NULL);
    if (!memory) return NULL;
    py_array *y = empty_array(tensor->dtype, (int)tensor->rank, shape, memory->data + -(uintptr_t)memory->data % 64);
    if (!y) py.drop(memory);
    else if (py.set_base(y, memory)) return py.drop(y), NULL;
    return y;
}

/* Of an output, whose sizes in an open plan's results begin at `*sizes`. It moves those on to the next output's. */
static const intptr_t *shape_of(const direct_session *session, const direct_tensor *tensor, const int64_t **sizes,
                                intptr_t *room) {
    if (!session->is_open) return tensor->shape;
    for (int axis = 0; axis < tensor->rank; axis++) room[axis] = (intptr_t)*(*sizes)++;
    return room;
}

/* Fills `arrays` with references, which keep them while other threads run. Returns whether the outputs are there. */
static int run_steps(const direct_session *session, void *entry, void *inputs, int carries, py_array **arrays) {
    const direct_tensor *tensors = session->tensors;
    int count = (int)(session->inputs + session->outputs);
    void *bases[count];
    int64_t sizes[session->sizes + 1], results[session->results + 1], *size = sizes;
    intptr_t room[PY_MOST_AXES];
    for (int i = 0; i < session->inputs; i++) {
        int is_carried = carries && tensors[i].state;
        if (!is_carried) {
            py.keep(arrays[i] = py.dict_item(inputs, tensors[i].name));
            if (!is_ready(session, &tensors[i], arrays[i])) return 0;
        }
        bases[i] = is_carried ? tensors[i].state : arrays[i]->data;
        for (int axis = 0; axis < tensors[i].rank; axis++) *size++ = (is_carried ? tensors[i].shape : arrays[i]->shape)[axis];
    }
    if (session->is_open && at_open_resize(entry, sizes, results)) return 0;
    const int64_t *result = results;
    for (int i = (int)session->inputs; i < count; i++) {
        const intptr_t *shape = shape_of(session, &tensors[i], &result, room);
        if (carries && tensors[i].state) {
            if (tensors[i].late >= 0 || !has_shape(&tensors[i], shape)) return 0;
            bases[i] = tensors[i].state;
        } else if (tensors[i].late >= 0) {
            bases[i] = NULL;
        } else {
            if (!(arrays[i] = new_output(session, &tensors[i], shape))) return 0;
            bases[i] = arrays[i]->data;
            /* Nothing checks an empty tensor. */
            if (tensors[i].is_fault) memset(bases[i], 0, count_of(&tensors[i], shape) * tensors[i].value_bytes);
        }
    }
    void *thread = py.leave_python();
    int status = session->is_open ? at_open_run(entry, bases, count, results) : at_plan_run(entry, bases, count);
    py.enter_python(thread);
    if (status) return 0;
    result = results;
    for (int i = (int)session->inputs; i < count; i++) {
        const intptr_t *shape = shape_of(session, &tensors[i], &result, room);
        intptr_t bytes = count_of(&tensors[i], shape) * tensors[i].value_bytes;
        for (intptr_t place = 0; tensors[i].is_fault && place < bytes; place++)
            if (arrays[i]->data[place]) return 0;
        if (tensors[i].late < 0) continue;
        if (!(arrays[i] = new_output(session, &tensors[i], shape))) return 0;
        memcpy(arrays[i]->data, (char *)at_open_arena(entry) + results[tensors[i].late], bytes);
    }
    return 1;
}

/* The dict of outputs, or NULL. */
static void *run_bound(const direct_session *session, void *bound, void *inputs, int carries) {
    int count = (int)(session->inputs + session->outputs);
    py_array *arrays[count];
    memset(arrays, 0, sizeof arrays);
    void *steps = py.attribute(bound, py.steps_name), *entry = steps ? py.attribute(steps, py.entry_name) : NULL;
    void *outputs = entry && run_steps(session, py.pointer(entry), inputs, carries, arrays) ? py.new_dict() : NULL;
    for (int i = 0; i < count; i++) {
        void *name = i < session->inputs || !arrays[i] ? NULL : session->tensors[i].name;
        if (outputs && name && py.set_item(outputs, name, arrays[i])) {
            py.drop(outputs);
            outputs = NULL;
        }
        py.drop(arrays[i]);
    }
    py.drop(entry);
    py.drop(steps);
    if (outputs && carries) memcpy(session->now, session->next, session->state_bytes);
    return outputs;
}

static void *run_idle(const direct_session *session, void *inputs, int carries) {
    void *bound = py.list_size(session->idle) ? py.call(session->take) : NULL;
    void *outputs = bound ? run_bound(session, bound, inputs, carries) : NULL;
    if (bound) py.append(session->idle, bound);
    py.drop(bound);
    py.clear_error(); /* memory ran out, which Python will find for itself */
    return outputs;
}

/* `self` is a tuple of the session's address, and of all that it points at. */
static void *run_direct(void *self, void *inputs) {
    const direct_session *session = py.pointer(py.tuple_item(self, 0));
    intptr_t given = ((py_object *)inputs)->type == py.dict_type ? py.dict_size(inputs) : -1;
    void *outputs = NULL;
    if (given == session->inputs) {
        outputs = run_idle(session, inputs, 0);
    } else if (given == session->inputs - session->states) {
        void *is_held = py.call(session->lock);
        if (!is_held) return NULL; /* an interrupt while it waited */
        py.drop(is_held);
        outputs = run_idle(session, inputs, 1);
        py.drop(py.call(session->unlock));
    }
    if (!outputs) py.keep(outputs = py.none);
    return outputs;
}

/* Returns the function. The caller holds the interpreter's lock. */
void *at_direct_create(const py_interface *interface, void *self) {
    static const struct {
        const char *name;
        void *(*function)(void *self, void *argument);
        int flags;
        const char *doc;
    } definition = {"run", run_direct, PY_ONE_ARGUMENT, NULL};
    py = *interface;
    return py.new_function(&definition, self, NULL);
}
