/* An external delegate for TFLite that negates floats. It claims NEG and an Edge TPU's custom operator.
 *
 * The option `factor` replaces -1. If FAKE_DEVICE names a folder, the file `device` there can be open in one
 * process at a time, as an Edge TPU can, and runs fail while the file `unplugged` is there.
 *
 * The wheels have no headers, so these are TFLite's structures by position, as far as they are needed.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { OK, ERROR, DELEGATE = 51, NEG = 59 };
enum { ANY_SHAPES = 1 }; /* without it, TFLite prepares the graph first, and fails on a custom operator */

typedef struct { int size, at[64]; } Ints;
typedef struct {
    int type;
    float *data;
    Ints *shape;
    int skipped[3];
    size_t bytes;
    void *skipped_too[3];
    int handle;
    char is_stale, is_variable;
    void *rest[4];
} Tensor;
typedef struct { Ints *inputs, *outputs; void *skipped[2]; float *factor; } Node;
typedef struct Context Context;
typedef struct Delegate {
    void *data;
    int (*prepare)(Context *, struct Delegate *);
    void *skipped[3];
    int64_t flags;
    void *builder;
    float factor;
} Delegate;
typedef struct {
    void *(*init)(Context *, Delegate **, size_t);
    void *free;
    int (*prepare)(Context *, Node *), (*invoke)(Context *, Node *);
    void *profiling;
    int32_t code;
    const char *name;
    int version;
    void *skipped[2];
    uint64_t in_place;
} Kernel;
struct Context {
    size_t count;
    int (*plan)(Context *, Ints **);
    Tensor *tensors;
    void *skipped[4];
    int (*node)(Context *, int, Node **, Kernel **);
    int (*replace)(Context *, Kernel, Ints *, Delegate *);
};

static int device = -1, users;

static const char *in_folder(char *path, const char *name) {
    snprintf(path, 4096, "%s/%s", getenv("FAKE_DEVICE") ?: "/nonexistent", name);
    return path;
}

static void *init(Context *context, Delegate **owner, size_t size) { return &(*owner)->factor; }

static int invoke(Context *context, Node *node) {
    char path[4096];
    if (access(in_folder(path, "unplugged"), F_OK) == 0) return ERROR;
    Tensor *x = &context->tensors[node->inputs->at[0]], *y = &context->tensors[node->outputs->at[0]];
    for (size_t i = 0; i < y->bytes / sizeof(float); i++) y->data[i] = *node->factor * x->data[i];
    return OK;
}

static int claim(Context *context, Delegate *delegate) {
    Ints *plan, claimed = {0};
    context->plan(context, &plan);
    for (int i = 0; i < plan->size && claimed.size < 64; i++) {
        Node *node;
        Kernel *kernel;
        context->node(context, plan->at[i], &node, &kernel);
        if (kernel->code == NEG || (kernel->name && !strcmp(kernel->name, "edgetpu-custom-op")))
            claimed.at[claimed.size++] = plan->at[i];
    }
    Kernel negate = {.init = init, .invoke = invoke, .code = DELEGATE, .name = "Negate", .version = 1};
    return context->replace(context, negate, &claimed, delegate);
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, int count, void (*report)(const char *)) {
    char path[4096];
    float factor = -1;
    for (int i = 0; i < count; i++) {
        if (strcmp(keys[i], "factor")) return report("unknown option"), NULL;
        factor = atof(values[i]);
    }
    if (!users && getenv("FAKE_DEVICE")) {
        device = open(in_folder(path, "device"), O_RDWR | O_CREAT, 0600);
        if (flock(device, LOCK_EX | LOCK_NB)) return close(device), NULL;
    }
    users++;
    Delegate *delegate = malloc(sizeof *delegate);
    *delegate = (Delegate){.prepare = claim, .flags = ANY_SHAPES, .factor = factor};
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
    if (delegate && !--users) close(device);
    free(delegate);
}
