/* What DPDK offers only as inline functions and macros, in a form that bindgen can read. The packet
 * functions work on a whole burst, so that crossing the language boundary costs one call per burst. */

#include <stdbool.h>
#include <stdint.h>

#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>
#include <rte_mbuf_dyn.h>
#include <rte_ring.h>

#define SHIM_BURST 64

/* From an mbuf's start to its frame, in a pool with no private area. */
static const size_t SHIM_DATA_OFFSET = sizeof(struct rte_mbuf) + RTE_PKTMBUF_HEADROOM;
static const uint64_t SHIM_RX_OFFLOAD_TIMESTAMP = RTE_ETH_RX_OFFLOAD_TIMESTAMP;
static const uint64_t SHIM_RSS_IP = RTE_ETH_RSS_IP;
static const uint64_t SHIM_RSS_ANY_IPV4_AND_IPV6 = RTE_ETH_RSS_IPV4 | RTE_ETH_RSS_IPV6;

/* Where an mbuf keeps its timestamp, and the flag that says it has one. */
struct shim_stamp_field {
	int offset;
	uint64_t flag;
};

/* The first segment of a frame. `time` is 0 if the device gave none. */
struct shim_packet {
	struct rte_mbuf *mbuf;
	const uint8_t *data;
	uint64_t time;
	uint32_t len;
	uint16_t port;
};

/* Receives up to `room` buffers, and touches none of them. */
uint16_t shim_take(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t room);

/* Makes a packet of each buffer. */
void shim_describe(struct rte_mbuf *const *mbufs, uint16_t count, struct shim_stamp_field stamp,
		   struct shim_packet *packets);

/* For packets that another core received. */
void shim_prefetch(const struct shim_packet *packets, uint16_t count);

/* Frees up to SHIM_BURST packets. */
void shim_free(const struct shim_packet *packets, uint16_t count);

/* Copies a frame, cut to the pool's buffers, onto a ring. Fails if the ring is full or the pool empty. */
bool shim_feed(struct rte_ring *ring, struct rte_mempool *pool, struct shim_stamp_field stamp,
	       uint64_t time, const uint8_t *data, size_t len);

unsigned int shim_ring_count(const struct rte_ring *ring);

/* Like rte_pktmbuf_pool_create. Without `dma`, buffers may straddle pages, which packs them densely. */
struct rte_mempool *shim_pool_create(const char *name, unsigned int count, unsigned int cache,
				     uint16_t room, int socket, bool dma);

/* The first port of a device, or -1. */
int shim_port_of(const char *device);

/* Whether the link is up. Sets `mbps` if its speed is known. */
bool shim_link(uint16_t port, uint32_t *mbps);

int shim_errno(void);

/* Sends DPDK's log to `write` and no longer to standard error and syslog. */
void shim_log_to(void (*write)(const char *text, size_t len));
