/* A scalar model of AMX, for a processor on which its instructions fault. It decodes them as the assembler encoded them,
 * and aborts where the processor would refuse a shape. */
#define _GNU_SOURCE
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

static __thread struct {
    unsigned char palette, reserved[15];
    unsigned short bytes[16];
    unsigned char rows[16];
} amx_shapes;
static __thread unsigned char amx_tiles[8][16][64];

static void amx_require(int holds) {
    if (!holds) abort();
}

static float amx_float(const unsigned char *bf16) {
    return (union { unsigned bits; float value; }){(unsigned)bf16[1] << 24 | bf16[0] << 16}.value;
}

static void amx_multiply(int c, int a, int b, int a_is_signed, int in_bf16) {
    amx_require(amx_shapes.palette && c != a && c != b && a != b && amx_shapes.rows[c] == amx_shapes.rows[a]);
    amx_require(amx_shapes.bytes[c] == amx_shapes.bytes[b] && amx_shapes.bytes[a] == 4 * amx_shapes.rows[b]);
    for (int m = 0; m < amx_shapes.rows[c]; m++)
        for (int n = 0; n < amx_shapes.bytes[c]; n += 4) {
            union { unsigned whole; float real; } sum;
            memcpy(&sum, &amx_tiles[c][m][n], 4);
            for (int k = 0; k < amx_shapes.bytes[a]; k += 1 + in_bf16) {
                const unsigned char *x = &amx_tiles[a][m][k], *w = &amx_tiles[b][k / 4][n + k % 4];
                if (in_bf16) sum.real += amx_float(x) * amx_float(w);
                else sum.whole += (a_is_signed ? (signed char)*x : *x) * (signed char)*w;
            }
            memcpy(&amx_tiles[c][m][n], &sum, 4);
        }
}

static void amx_execute(int signal, siginfo_t *info, void *context) {
    enum { NO_PREFIX, PREFIX_66, PREFIX_F3, PREFIX_F2 };
    static const int NUMBERED[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                   REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
    const unsigned char *code = (const unsigned char *)registers[REG_RIP];
    amx_require(code[0] == 0xC4 && (code[1] & 31) == 2);
    int prefix = code[2] & 3, opcode = code[3], mode = code[4] >> 6, tile = code[4] >> 3 & 7, low = code[4] & 7;
    int has_index = mode < 3 && low == 4;
    char *memory = (char *)registers[NUMBERED[(has_index ? code[5] & 7 : low) + (~code[1] >> 2 & 8)]];
    long stride = registers[NUMBERED[(code[5] >> 3 & 7) + (~code[1] >> 3 & 8)]];
    registers[REG_RIP] += 5 + has_index + (mode == 1);
    if (opcode == 0x49 && prefix == NO_PREFIX) { /* tilerelease, or ldtilecfg */
        memset(amx_tiles, 0, sizeof amx_tiles);
        mode == 3 ? memset(&amx_shapes, 0, 64) : memcpy(&amx_shapes, memory, 64);
        for (int t = 0; t < 16; t++)
            amx_require(amx_shapes.rows[t] <= 16 * (t < 8) && amx_shapes.bytes[t] <= 64 && !amx_shapes.reserved[t % 15] &&
                        !amx_shapes.rows[t] == !amx_shapes.bytes[t] && amx_shapes.palette == (mode != 3));
    } else if (opcode == 0x4B) { /* tileloadd, or tilestored */
        amx_require(amx_shapes.rows[tile] && amx_shapes.bytes[tile] % 4 == 0);
        for (int row = 0; row < amx_shapes.rows[tile]; row++, memory += stride)
            if (prefix == PREFIX_F2) memcpy(amx_tiles[tile][row], memory, amx_shapes.bytes[tile]);
            else memcpy(memory, amx_tiles[tile][row], amx_shapes.bytes[tile]);
    } else { /* tdpbusd, tdpbssd, or tdpbf16ps */
        amx_require(opcode == 0x5E ? prefix == PREFIX_66 || prefix == PREFIX_F2 : opcode == 0x5C && prefix == PREFIX_F3);
        amx_multiply(tile, low, ~code[2] >> 3 & 15, prefix == PREFIX_F2, opcode == 0x5C);
    }
}

__attribute__((constructor)) static void amx_install(void) {
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = amx_execute, .sa_flags = SA_SIGINFO}, NULL);
}

#define pthread_sigmask(how, signals, before) 0 /* the pool's threads must take the signal too */
