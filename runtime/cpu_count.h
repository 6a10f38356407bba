/* The default number of threads. */
#ifndef ATRI_CPU_COUNT_H
#define ATRI_CPU_COUNT_H

/* The CPUs in this thread's affinity mask, or fewer if a cgroup's quota is less. */
int atri_cpu_count(void);

/* The least quota of this process's cgroups and their ancestors, in CPUs, rounded up. It is ATRI_MAX_THREADS if that
 * is less, or if there is none. `root` goes before every path, and is "" for the system's own /proc and /sys. */
int atri_cpu_quota(const char *root);

#endif
