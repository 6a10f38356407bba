/* Asking the host for its features. */
#include "runtime/cpu.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { EAX, EBX, ECX, EDX };
enum { XMM = 0, YMM = 0x6, ZMM = 0xe6, TMM = 3 << 17, R31 = 1 << 19 }; /* bits of XCR0 */

static bool has(unsigned leaf, unsigned subleaf, int word, int bit, unsigned saved) {
    unsigned words[4] = {0}, enabled = 0;
    __get_cpuid_count(leaf, subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]);
    if (!(words[word] >> bit & 1)) return false;
    if (saved && has(1, 0, ECX, 27 /* OSXSAVE */, XMM)) __asm__ volatile("xgetbv" : "=a"(enabled) : "c"(0) : "edx");
    return (enabled & saved) == saved;
}

static bool ask_for_tiles(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
}

#define X86(name, ...) features |= has(__VA_ARGS__) ? ATRI_FEATURE(name) : 0;
#define ARM(...)
#else
#include <sys/auxv.h>

static bool ask_for_tiles(void) { return false; }

#define X86(...)
#define ARM(name, entry, bit) features |= getauxval(entry) >> (bit) & 1 ? ATRI_FEATURE(name) : 0;
#endif

uint64_t atri_host_features(void) {
    static _Atomic uint64_t known; /* under a hypervisor, each cpuid takes microseconds */
    uint64_t features = atomic_load_explicit(&known, memory_order_relaxed);
    if (features) return features;
#include "runtime/cpu.def"
    atomic_store_explicit(&known, features, memory_order_relaxed);
    return features;
}

#undef X86
#undef ARM

bool atri_may_use_amx(void) {
    static atomic_bool granted;
    if (!granted && atri_host_features() & ATRI_FEATURE(AMX_BF16)) granted = ask_for_tiles();
    return granted;
}

const char *atri_missing_feature(uint64_t features) {
    static const char *const names[] = {
#define X86(name, ...) #name,
#define ARM X86
#include "runtime/cpu.def" /* NOLINT(readability-duplicate-include): a table */
    };
    uint64_t missing = features & ~atri_host_features();
    if (!missing) return NULL;
    int first = __builtin_ctzll(missing);
    return first < ATRI_FEATURE_COUNT ? names[first] : "a feature that this runtime does not know";
}
