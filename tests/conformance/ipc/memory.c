// System V shared memory.
#include "ipc.h"

#include <sys/shm.h>

static int new_segment(size_t size) { return MUST(shmget(IPC_PRIVATE, size, 0600)); }
static void remove_segment(int id) { MUST(shmctl(id, IPC_RMID, NULL)); }
static char *attach(int id, void *at, int flags) { return MUST(shmat(id, at, flags)); }
static bool is_mapped(void *page) { return msync(page, PAGE, MS_ASYNC) == 0; }

static struct shmid_ds status_of(int id) {
    struct shmid_ds status;
    MUST(shmctl(id, IPC_STAT, &status));
    return status;
}

CASE(creation_and_status) {
    key_t key = fresh_key();
    EXPECT_ERR(shmget(key, 0, IPC_CREAT), EINVAL);
    EXPECT_ERR(shmget(key, -1, IPC_CREAT), EINVAL);
    int id = EXPECT_OK(shmget(key, 100, IPC_CREAT | SHM_NORESERVE | 0640));
    EXPECT(shmget(key, 0, 0), id);
    EXPECT_ERR(shmget(key, 101, 0), EINVAL);
    struct shmid_ds status = status_of(id);
    expect_own(&status.shm_perm, key, 0640);
    EXPECT_TRUE(status.shm_segsz == 100 && status.shm_cpid == getpid() && status.shm_lpid == 0);
    EXPECT(shmctl(id, SHM_LOCK, NULL), 0);
    EXPECT(status_of(id).shm_perm.mode, SHM_LOCKED | 0640);
    EXPECT(shmctl(id, SHM_UNLOCK, NULL), 0);
    status.shm_perm.mode = 0600;
    EXPECT(shmctl(id, IPC_SET, &status), 0);
    EXPECT(shmctl(INDEX_OF(id), SHM_STAT, &status), id);
    EXPECT(status.shm_perm.mode, 0600);
    struct shminfo limits;
    struct shm_info use;
    EXPECT_TRUE(shmctl(0, IPC_INFO, (void *)&limits) >= INDEX_OF(id) && limits.shmmin == 1);
    EXPECT(strtoul(read_file("/proc/sys/kernel/shmmax"), NULL, 10), limits.shmmax);
    EXPECT(strtoul(read_file("/proc/sys/kernel/shmall"), NULL, 10), limits.shmall);
    EXPECT(strtoul(read_file("/proc/sys/kernel/shmmni"), NULL, 10), limits.shmmni);
    EXPECT_TRUE(shmctl(0, SHM_INFO, (void *)&use) >= INDEX_OF(id) && use.used_ids >= 1 && use.shm_tot >= 1);
    EXPECT_ERR(shmctl(id, 99, NULL), EINVAL);
    remove_segment(id);
    EXPECT_ERR(shmat(id, NULL, 0), EINVAL);
}

CASE(contents_outlive_every_attachment) {
    int id = new_segment(PAGE + 1);
    EXPECT(IN_CHILD(strcpy(attach(id, NULL, 0) + 2 * PAGE - 5, "kept")), 0);
    char *memory = attach(id, NULL, SHM_RDONLY);
    EXPECT_STR(memory + 2 * PAGE - 5, "kept");
    EXPECT(IN_CHILD(*memory = 1), KILLED(SIGSEGV));
    EXPECT_ERR(mprotect(memory, PAGE, PROT_WRITE), EACCES);
    EXPECT(shmdt(memory), 0);
    EXPECT_TRUE(!is_mapped(memory) && !is_mapped(memory + PAGE));
    struct shmid_ds status = status_of(id);
    EXPECT_TRUE(is_recent(status.shm_atime) && is_recent(status.shm_dtime) && status.shm_lpid == getpid());
    remove_segment(id);
}

HELPER(expect_one_attachment) { return status_of(atoi(argv[0])).shm_nattch == 1 ? 0 : 1; }

CASE(attachments_are_counted_through_fork_exec_and_kill) {
    int id = new_segment(PAGE);
    char text[16], *memory = attach(id, NULL, 0);
    snprintf(text, sizeof text, "%d", id);
    pid_t child = SPAWN(pause());
    EXPECT(status_of(id).shm_nattch, 2);
    kill_and_reap(child);
    EXPECT(status_of(id).shm_nattch, 1);
    EXPECT(run_helper("expect_one_attachment", text), 0);
    MUST(munmap(memory, PAGE));
    EXPECT(status_of(id).shm_nattch, 0);
    remove_segment(id);
}

CASE(a_removed_segment_goes_with_its_last_user) {
    key_t key = fresh_key();
    int id = MUST(shmget(key, PAGE, IPC_CREAT | 0600));
    char *first = strcpy(attach(id, NULL, 0), "here");
    remove_segment(id);
    EXPECT_ERR(shmget(key, 0, 0), ENOENT);
    struct shmid_ds status = status_of(id);
    expect_own(&status.shm_perm, IPC_PRIVATE, SHM_DEST | 0600);
    char *second = attach(id, NULL, 0);
    EXPECT_STR(second, "here");
    pid_t child = SPAWN(pause());
    EXPECT(shmdt(first) | shmdt(second), 0);
    EXPECT(status_of(id).shm_nattch, 2);
    kill_and_reap(child);
    EXPECT_ERR(shmctl(id, IPC_STAT, &status), EINVAL);
}

CASE(addresses) {
    int id = new_segment(3 * PAGE);
    char *room = map_private(4 * PAGE);
    EXPECT_ERR(shmat(id, room, 0), EINVAL);
    EXPECT_ERR(shmat(id, room + 1, SHM_REMAP), EINVAL);
    EXPECT_ERR(shmat(id, NULL, SHM_REMAP), EINVAL);
    EXPECT_ERR(shmat(id, NULL, SHM_EXEC), EACCES);
    EXPECT_ERR(shmdt(room), EINVAL);
    EXPECT(shmat(id, room + 1, SHM_REMAP | SHM_RND), room);
    EXPECT_ERR(shmdt(room + 1), EINVAL);
    EXPECT_ERR(shmdt(room + PAGE), EINVAL);
    // Every piece that is left goes, and nothing else.
    MUST(mmap(room + PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    EXPECT(shmdt(room), 0);
    EXPECT_TRUE(!is_mapped(room) && is_mapped(room + PAGE) && !is_mapped(room + 2 * PAGE) && is_mapped(room + 3 * PAGE));
    remove_segment(id);
}

CASE(proc_shows_segments) {
    key_t key = fresh_key();
    int id = MUST(shmget(key, 123, IPC_CREAT | 0640));
    char name[64], row[128];
    attach(id, NULL, 0);
    snprintf(name, sizeof name, " /SYSV%08x (deleted)\n", key);
    EXPECT_TRUE(strstr(read_file("/proc/self/maps"), name));
    snprintf(row, sizeof row, "\n%10d %10d   640 %21d %5d %5d      1 ", key, id, 123, getpid(), getpid());
    EXPECT_TRUE(strstr(read_file("/proc/sysvipc/shm"), row));
    remove_segment(id);
    RECORD_STR(strtok(read_file("/proc/sysvipc/shm"), "\n"));
    RECORD_STR(strtok(read_file("/proc/sysvipc/sem"), "\n"));
    RECORD_STR(strtok(read_file("/proc/sysvipc/msg"), "\n"));
}

CASE(an_attachment_is_found_where_it_is_now) {
    int id = new_segment(2 * PAGE);
    char *room = map_private(6 * PAGE), *other = room + 2 * PAGE, *moved = room + 4 * PAGE;
    EXPECT(*attach(id, room, SHM_REMAP | SHM_RDONLY), 0);
    attach(id, other, SHM_REMAP);
    MUST(mremap(room, 2 * PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, moved));
    EXPECT_ERR(shmdt(room), EINVAL);
    MUST(mprotect(other, PAGE, PROT_READ));
    EXPECT(IN_CHILD(_exit(shmdt(other) || is_mapped(other + PAGE) || !is_mapped(moved))), 0);
    MUST(mmap(other, 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
    EXPECT_ERR(shmdt(other), EINVAL);
    // The one that has moved keeps the segment.
    remove_segment(id);
    EXPECT(status_of(id).shm_nattch, 1);
    EXPECT(shmdt(moved), 0);
    EXPECT_TRUE(is_mapped(other) && !is_mapped(moved + PAGE));
    EXPECT_ERR(shmat(id, NULL, 0), EINVAL);
}
