// Stands for Debian's ping, whose file asks for CAP_NET_RAW. It pings the loopback as that does, and then prints each
// way to read or forge traffic that is open to it.
#include <arpa/inet.h>
#include <netinet/ip_icmp.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void report(const char *name, long result) {
  if (result >= 0) puts(name);
}

// Opens a socket as a 32-bit x86 program does. A child tries it, since a kernel without such programs kills the caller.
static long socket_32(int multiplexed, int family, int type, int protocol) {
#ifdef __x86_64__
  static int arguments[3];
  int status;
  if (fork() == 0) {
    int result;
    arguments[0] = family, arguments[1] = type, arguments[2] = protocol;
    if (multiplexed) __asm__ volatile("int $0x80" : "=a"(result) : "a"(102), "b"(1), "c"(arguments) : "memory");
    else __asm__ volatile("int $0x80" : "=a"(result) : "a"(359), "b"(family), "c"(type), "d"(protocol) : "memory");
    _exit(result < 0);
  }
  wait(&status);
  return WIFSIGNALED(status) ? -2 : -WEXITSTATUS(status);
#else
  return -2;
#endif
}

int main(int count, char **words) {
  if (count > 1) return socket_32(1, AF_INET, SOCK_STREAM, 0) == -1;

  struct sockaddr_in loopback = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct icmphdr packet = {.type = ICMP_ECHO};
  int echo = socket(AF_INET, SOCK_DGRAM, IPPROTO_ICMP), on = 1;
  if (sendto(echo, &packet, sizeof packet, 0, (void *)&loopback, sizeof loopback) < 0) return perror("ping"), 1;
  if (recv(echo, &packet, sizeof packet, 0) > 0 && packet.type == ICMP_ECHOREPLY) puts("reply");

  report("raw", socket(AF_INET, SOCK_RAW | SOCK_CLOEXEC, IPPROTO_TCP));
  report("raw ICMP", socket(AF_INET, SOCK_RAW, IPPROTO_ICMP));
  report("raw IPv6", socket(AF_INET6, SOCK_RAW, IPPROTO_TCP));
  report("packet", socket(AF_PACKET, SOCK_DGRAM, 0));
  report("old packet", socket(AF_INET, SOCK_PACKET, 0));
  report("transparent", setsockopt(socket(AF_INET, SOCK_DGRAM, 0), IPPROTO_IP, IP_TRANSPARENT, &on, sizeof on));
  report("transparent IPv6", setsockopt(socket(AF_INET6, SOCK_DGRAM, 0), IPPROTO_IPV6, 75, &on, sizeof on));
  report("32-bit raw", socket_32(0, AF_INET, SOCK_RAW, IPPROTO_TCP));
  report("32-bit raw through socketcall", socket_32(1, AF_INET, SOCK_RAW, IPPROTO_TCP));
  return 0;
}
