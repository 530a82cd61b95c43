// Restartable sequences, on the area that the C library has registered.
#include "harness.h"

#include <sys/rseq.h>

static struct rseq *own_area(void) { return (void *)((char *)__builtin_thread_pointer() + __rseq_offset); }

// Spins inside a sequence, which only an abort leaves.
static void *spin(void *unused) {
    __asm__ volatile(".pushsection .data; .balign 32; 1: .long 0, 0; .quad 2f, 3f - 2f, 4f; .popsection;"
                     "0: lea 1b(%%rip), %%rax; mov %%rax, %0; 2: cmpq $0, %0; jne 2b; 3: jmp 0b; .long %c1; 4:"
                     : "+m"(own_area()->rseq_cs) : "i"(RSEQ_SIG) : "rax");
    return unused;
}

CASE(a_signal_aborts_a_sequence_in_any_thread_or_child) {
    NEEDS(__rseq_size > 0);
    on_signal(SIGALRM, count_signal, SA_RESTART);
    EXPECT(IN_CHILD(ualarm(1000, 1000); spin(NULL)), 0);
    pthread_t thread = start_thread(spin, NULL);
    while (pthread_tryjoin_np(thread, NULL)) pthread_kill(thread, SIGALRM), sleep_ms(1);
    EXPECT_TRUE((int)own_area()->cpu_id >= 0);
}

CASE(registering) {
    NEEDS(__rseq_size > 0);
    EXPECT_ERR(SYS(rseq, own_area(), 32, 0, RSEQ_SIG), EBUSY);
    EXPECT_ERR(SYS(rseq, own_area(), 32, RSEQ_FLAG_UNREGISTER, 0), EPERM);
    EXPECT(SYS(rseq, own_area(), 32, RSEQ_FLAG_UNREGISTER, RSEQ_SIG), 0);
    EXPECT((int)own_area()->cpu_id, -1);
    EXPECT_ERR(SYS(rseq, (char *)own_area() + 1, 32, 0, RSEQ_SIG), EINVAL);
    EXPECT(SYS(rseq, own_area(), 32, 0, RSEQ_SIG), 0);
}
