// Unix sockets: stream, datagram and seqpacket, with paths and with abstract names.
#include "sockets.h"

static const struct address AUTOMATIC = {.local.sun_family = AF_UNIX, .len = sizeof(sa_family_t)};

static int connect_new(int type, const char *path) { return connect_to(new_socket(AF_UNIX, type), path_address(path)); }
static int bind_new(const char *path) { return bind_to(new_socket(AF_UNIX, SOCK_STREAM), path_address(path)); }

// Checks that both ends report the server's name exactly as it was bound.
static void expect_service(struct address address, int type) {
    int server = listener(address, type), client = client_of(server, type);
    struct address from = {.len = sizeof from.room};
    int served = MUST(accept(server, &from.any, &from.len));
    EXPECT_TRUE(same_address(name_of(server), address));
    EXPECT_TRUE(same_address(name_of(served), address));
    EXPECT_TRUE(same_address(peer_of(client), address));
    EXPECT(from.len, sizeof(sa_family_t));
    put(served, "hello");
    struct message *message = receive(client, 0);
    EXPECT_STR(message->text, "hello");
    EXPECT_TRUE(same_address(message->from, address));
}

CASE(relative_paths) {
    MUST(mkdir("inner", 0755));
    expect_service(path_address("stream"), SOCK_STREAM);
    expect_service(path_address("./inner/../inner/packets"), SOCK_SEQPACKET);
}

CASE(an_absolute_path) {
    char *path;
    MUST(asprintf(&path, "%s/s", getcwd(NULL, 0)));
    ASSERT(strlen(path) < sizeof AUTOMATIC.local.sun_path);
    expect_service(path_address(path), SOCK_STREAM);
}

CASE(the_longest_path_needs_no_terminator) {
    struct address address = {.local.sun_family = AF_UNIX, .len = sizeof address.local};
    memset(address.local.sun_path, 'n', sizeof address.local.sun_path);
    int server = listener(address, SOCK_STREAM), client = new_socket(AF_UNIX, SOCK_STREAM);
    EXPECT(access(memset(map_private(PAGE), 'n', sizeof address.local.sun_path), F_OK), 0);
    EXPECT(connect_to(client, address), 0);
    address.len++;
    EXPECT_TRUE(same_address(name_of(server), address));
    EXPECT_ERR(bind_to(new_socket(AF_UNIX, SOCK_STREAM), address), EINVAL);
}

CASE(a_short_name_works_in_a_deep_directory) {
    char *name = memset(map_private(PAGE), 'd', 200);
    MUST(mkdir(name, 0755));
    MUST(chdir(name));
    expect_service(path_address("s"), SOCK_STREAM);
}

CASE(a_padded_name_is_cut_at_its_terminator) {
    struct address padded = path_address("s");
    padded.len = sizeof padded.local;
    EXPECT_TRUE(same_address(name_of(bound(padded, SOCK_DGRAM)), path_address("s")));
}

CASE(the_socket_file) {
    umask(027);
    int server = listener(path_address("s"), SOCK_STREAM);
    struct stat status;
    MUST(stat("s", &status));
    EXPECT(status.st_mode, S_IFSOCK | 0750);
    EXPECT_ERR(open("s", O_RDWR), ENXIO);
    MUST(rename("s", "moved"));
    MUST(link("moved", "hard"));
    MUST(symlink("moved", "soft"));
    EXPECT_ERR(connect_new(SOCK_STREAM, "s"), ENOENT);
    EXPECT(connect_new(SOCK_STREAM, "hard"), 0);
    int client = new_socket(AF_UNIX, SOCK_STREAM);
    EXPECT(connect_to(client, path_address("soft")), 0);
    EXPECT_TRUE(same_address(peer_of(client), path_address("s")));
    MUST(close(server));
    EXPECT_ERR(connect_new(SOCK_STREAM, "moved"), ECONNREFUSED);
    EXPECT_ERR(bind_new("moved"), EADDRINUSE);
    MUST(unlink("moved"));
    EXPECT(bind_new("moved"), 0);
}

CASE(bind_errors) {
    write_file("file", "");
    MUST(mkdir("closed", 0555));
    MUST(symlink("nothing", "dangling"));
    EXPECT_ERR(bind_new("file"), EADDRINUSE);
    EXPECT_ERR(bind_new("dangling"), EADDRINUSE);
    EXPECT_ERR(bind_new("missing/s"), ENOENT);
    EXPECT_ERR(bind_new("file/s"), ENOTDIR);
    EXPECT_ERR(bind_new("closed/s"), EACCES);
    EXPECT_ERR(bind_to(new_socket(AF_UNIX, SOCK_STREAM), loopback(AF_INET)), EINVAL);
    EXPECT_ERR(bind_to(bound(path_address("one"), SOCK_STREAM), path_address("two")), EINVAL);
    EXPECT_ERR(access("two", F_OK), ENOENT);
    EXPECT_ERR(listen(new_socket(AF_UNIX, SOCK_STREAM), 1), EINVAL);
}

CASE(connect_errors) {
    write_file("file", "");
    int server = bound(path_address("s"), SOCK_STREAM);
    EXPECT_ERR(connect_new(SOCK_STREAM, "file"), ECONNREFUSED);
    EXPECT_ERR(connect_new(SOCK_STREAM, "s"), ECONNREFUSED);
    MUST(listen(server, 0));
    EXPECT_ERR(connect_new(SOCK_SEQPACKET, "s"), EPROTOTYPE);
    EXPECT(connect_new(SOCK_STREAM, "s"), 0);
    EXPECT_ERR(connect_new(SOCK_STREAM | SOCK_NONBLOCK, "s"), EAGAIN);
    MUST(chmod("s", 0555));
    EXPECT_ERR(connect_new(SOCK_STREAM, "s"), EACCES);
    int fd = new_socket(AF_UNIX, SOCK_STREAM);
    EXPECT_ERR(send(fd, "x", 1, 0), ENOTCONN);
    EXPECT_ERR(send_text(unix_pair(SOCK_STREAM).a, "x", path_address("s")), EISCONN);
}

CASE(autobind_picks_an_abstract_name) {
    int fd = bound(AUTOMATIC, SOCK_DGRAM);
    struct address name = name_of(fd);
    EXPECT(name.len, sizeof(sa_family_t) + 6);
    EXPECT(name.local.sun_path[0], 0);
    EXPECT(strspn(name.local.sun_path + 1, "0123456789abcdef"), 5);
    EXPECT(IN_CHILD(put(client_of(fd, SOCK_DGRAM), "found")), 0);
    EXPECT_STR(take(fd), "found");
}

CASE(an_abstract_name_is_all_of_its_bytes) {
    // An automatic name that we hold makes the longer ones unique.
    struct address name = name_of(bound(AUTOMATIC, SOCK_STREAM));
    memcpy(name.local.sun_path + 6, "\0/\xff", 3);
    name.len += 3;
    int server = listener(name, SOCK_STREAM);
    EXPECT_ERR(bind_to(new_socket(AF_UNIX, SOCK_STREAM), name), EADDRINUSE);
    MUST(close(server));
    EXPECT_ERR(connect_to(new_socket(AF_UNIX, SOCK_STREAM), name), ECONNREFUSED);
    expect_service(name, SOCK_STREAM);
    name.len = sizeof name.local;
    expect_service(name, SOCK_STREAM);
}

CASE(a_named_client_is_named_to_another_process) {
    int server = listener(path_address("server"), SOCK_STREAM);
    EXPECT(IN_CHILD(MUST(connect_to(bound(path_address("client"), SOCK_STREAM), path_address("server")))), 0);
    struct address from = {.len = sizeof from.room};
    MUST(accept(server, &from.any, &from.len));
    EXPECT_TRUE(same_address(from, path_address("client")));
}

CASE(datagrams_by_path) {
    int server = bound(path_address("server"), SOCK_DGRAM), client = bound(path_address("client"), SOCK_DGRAM);
    int nameless = new_socket(AF_UNIX, SOCK_DGRAM);
    EXPECT(send_text(client, "ask", path_address("server")), 3);
    struct message *message = receive(server, 0);
    EXPECT_TRUE(same_address(message->from, path_address("client")));
    struct iovec part = {"answer", 6};
    EXPECT(sendmsg(server, &(struct msghdr){.msg_name = &message->from, .msg_namelen = message->from.len,
                                            .msg_iov = &part, .msg_iovlen = 1}, 0), 6);
    EXPECT_STR(take(client), "answer");
    EXPECT_ERR(send(nameless, "x", 1, 0), ENOTCONN);
    EXPECT_ERR(send_text(nameless, "x", path_address("missing")), ENOENT);
    MUST(send_text(nameless, "x", path_address("server")));
    EXPECT(receive(server, 0)->from.len, 0);
    MUST(connect_to(client, path_address("server")));
    EXPECT_ERR(send_text(nameless, "x", path_address("client")), EPERM);
    MUST(close(server));
    EXPECT_ERR(send(client, "x", 1, 0), ECONNREFUSED);
}

static void expect_boundaries(int type) {
    struct pair pair = unix_pair(type);
    const char *words[] = {"one", "two", "", "longer", "longer"};
    for (size_t i = 0; i < COUNT(words); i++) put(pair.a, words[i]);
    EXPECT(ioctl_int(pair.b, FIONREAD), type == SOCK_DGRAM ? 3 : 18);
    EXPECT_STR(receive(pair.b, MSG_PEEK)->text, "one");
    for (size_t i = 0; i < 3; i++) EXPECT_STR(take(pair.b), words[i]);
    EXPECT(receive_within(pair.b, 0, 2, 0)->header.msg_flags, MSG_TRUNC);
    EXPECT(receive_within(pair.b, MSG_TRUNC, 2, 0)->len, 6);
    EXPECT_ERR(recv(pair.b, NULL, 0, MSG_DONTWAIT), EAGAIN);
    EXPECT_ERR(send(pair.a, "x", 1, MSG_OOB), EOPNOTSUPP);
    MUST(set_option(pair.a, SOL_SOCKET, SO_SNDBUF, 8192));
    EXPECT_ERR(send(pair.a, pattern(MIB), MIB, 0), EMSGSIZE);
}

CASE(datagrams_keep_boundaries) { expect_boundaries(SOCK_DGRAM); }
CASE(packets_keep_boundaries) { expect_boundaries(SOCK_SEQPACKET); }

CASE(a_stream_joins_writes_and_peeks_at_an_offset) {
    struct pair pair = unix_pair(SOCK_STREAM);
    EXPECT(name_of(pair.a).len, sizeof(sa_family_t));
    EXPECT(send(pair.a, "abc", 3, MSG_MORE), 3);
    put(pair.a, "def");
    EXPECT_TRUE(ioctl_int(pair.a, SIOCOUTQ) > 0);
    MUST(set_option(pair.b, SOL_SOCKET, SO_PEEK_OFF, 1));
    EXPECT_STR(receive_within(pair.b, MSG_PEEK, 2, 0)->text, "bc");
    EXPECT_STR(receive_within(pair.b, MSG_PEEK, 2, 0)->text, "de");
    EXPECT_STR(take(pair.b), "abcdef");
    EXPECT(ioctl_int(pair.a, SIOCOUTQ), 0);
}

CASE(poll_bits_through_a_streams_life) {
    struct pair pair = unix_pair(SOCK_STREAM);
    EXPECT(ready(new_socket(AF_UNIX, SOCK_STREAM)), POLLOUT | POLLHUP);
    fill(pair.a);
    EXPECT(ready(pair.a), 0);
    EXPECT_ERR(send(pair.a, "x", 1, MSG_DONTWAIT), EAGAIN);
    MUST(shutdown(pair.a, SHUT_WR));
    EXPECT(ready(pair.b), POLLIN | POLLOUT | POLLRDHUP);
    MUST(close(pair.b));
    EXPECT(ready(pair.a), POLLIN | POLLOUT | POLLRDHUP | POLLHUP | POLLERR);
    EXPECT_STR(take(pair.a), "ECONNRESET");
    EXPECT_STR(take(pair.a), "");
}

CASE(a_stream_whose_peer_stops_reading_raises_sigpipe) {
    struct pair pair = unix_pair(SOCK_STREAM);
    on_signal(SIGPIPE, count_signal, 0);
    MUST(shutdown(pair.b, SHUT_RD));
    struct mmsghdr message = {{.msg_iov = &(struct iovec){"x", 1}, .msg_iovlen = 1}, 0};
    EXPECT_ERR(sendmsg(pair.a, &message.msg_hdr, MSG_NOSIGNAL), EPIPE);
    EXPECT(signal_count[SIGPIPE], 0);
    EXPECT_ERR(sendmsg(pair.a, &message.msg_hdr, 0), EPIPE);
    EXPECT_ERR(sendmmsg(pair.a, &message, 1, 0), EPIPE);
    EXPECT(signal_count[SIGPIPE], 2);
    // Datagram sockets fail without the signal.
    pair = unix_pair(SOCK_DGRAM);
    MUST(shutdown(pair.b, SHUT_RD));
    EXPECT_ERR(write(pair.a, "x", 1), EPIPE);
    EXPECT(signal_count[SIGPIPE], 2);
}

CASE(waitall_fills_a_large_buffer_despite_ignored_signals) {
    struct pair pair = unix_pair(SOCK_STREAM);
    unsigned char *sent = pattern(MIB), *received = map_private(MIB);
    SPAWN(for (int i = 0; i < 8; i++) { sleep_ms(3); MUST(write(pair.a, sent + i * MIB / 8, MIB / 8)); });
    struct pest *pest = start_pest(SIGWINCH);
    EXPECT(recv(pair.b, received, MIB, MSG_WAITALL), MIB);
    stop_pest(pest);
    EXPECT_MEM(received, sent, MIB);
}

CASE(proc_lists_names_as_they_were_bound) {
    char want[16];
    bound(path_address("listed"), SOCK_DGRAM);
    snprintf(want, sizeof want, " @%.5s\n", name_of(bound(AUTOMATIC, SOCK_DGRAM)).local.sun_path + 1);
    EXPECT_TRUE(strstr(read_file("/proc/net/unix"), " listed\n"));
    EXPECT_TRUE(strstr(read_file("/proc/net/unix"), want));
}

CASE(a_message_sent_before_so_passcred_has_no_sender) {
    int ends[2];
    struct { struct cmsghdr header; struct ucred sender; } control;
    struct msghdr message = {NULL, 0, &(struct iovec){&(char){0}, 1}, 1, &control, sizeof control};
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    MUST(write(ends[0], "x", 1));
    MUST(setsockopt(ends[1], SOL_SOCKET, SO_PASSCRED, &(int){1}, sizeof(int)));
    EXPECT(recvmsg(ends[1], &message, 0), 1);
    EXPECT_MEM(&control.sender, (&(struct ucred){0, 65534, 65534}), sizeof control.sender);
}

CASE(a_sequence_of_packets_ignores_an_address) {
    int ends[2];
    struct address missing = path_address("missing");
    EXPECT_ERR(sendto(new_socket(AF_UNIX, SOCK_SEQPACKET), "x", 1, 0, &missing.any, missing.len), ENOTCONN);
    MUST(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends));
    EXPECT(sendto(ends[0], "x", 1, 0, &missing.any, missing.len), 1);
    EXPECT(read(ends[1], &(char){0}, 1), 1);
}
