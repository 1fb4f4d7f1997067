#include "shim.h"

#include <stdio.h>
#include <string.h>

#include <rte_errno.h>
#include <rte_log.h>
#include <rte_prefetch.h>

static rte_mbuf_timestamp_t *stamp_of(struct rte_mbuf *mbuf, struct shim_stamp_field stamp)
{
	return RTE_MBUF_DYNFIELD(mbuf, stamp.offset, rte_mbuf_timestamp_t *);
}

/* The RoCE headers end in the second cache line. */
static void prefetch_headers(const uint8_t *data)
{
	rte_prefetch0(data);
	rte_prefetch0(data + RTE_CACHE_LINE_SIZE);
}

uint16_t shim_take(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t room)
{
	return rte_eth_rx_burst(port, queue, mbufs, room);
}

void shim_describe(struct rte_mbuf *const *mbufs, uint16_t count, struct shim_stamp_field stamp,
		   struct shim_packet *packets)
{
	for (uint16_t i = 0; i < count; i++) {
		struct rte_mbuf *mbuf = mbufs[i];
		const uint8_t *data = rte_pktmbuf_mtod(mbuf, const uint8_t *);

		prefetch_headers(data);
		/* Further segments are payload. Without them a packet holds exactly one buffer. */
		if (unlikely(mbuf->nb_segs > 1)) {
			rte_pktmbuf_free(mbuf->next);
			mbuf->next = NULL;
			mbuf->nb_segs = 1;
			mbuf->pkt_len = mbuf->data_len;
		}
		packets[i] = (struct shim_packet){
			.mbuf = mbuf,
			.data = data,
			.time = (mbuf->ol_flags & stamp.flag) ? *stamp_of(mbuf, stamp) : 0,
			.len = mbuf->data_len,
			.port = mbuf->port,
		};
	}
}

void shim_prefetch(const struct shim_packet *packets, uint16_t count)
{
	for (uint16_t i = 0; i < count; i++)
		prefetch_headers(packets[i].data);
}

void shim_free(const struct shim_packet *packets, uint16_t count)
{
	struct rte_mbuf *mbufs[SHIM_BURST];
	bool are_plain = count > 0;

	for (uint16_t i = 0; i < count; i++) {
		mbufs[i] = packets[i].mbuf;
		are_plain &= RTE_MBUF_DIRECT(mbufs[i]) & (rte_mbuf_refcnt_read(mbufs[i]) == 1) &
			     (mbufs[i]->pool == mbufs[0]->pool);
	}
	/* Each has one segment already, so such buffers are as their pool wants them. */
	if (likely(are_plain))
		rte_mempool_put_bulk(mbufs[0]->pool, (void **)mbufs, count);
	else
		rte_pktmbuf_free_bulk(mbufs, count);
}

bool shim_feed(struct rte_ring *ring, struct rte_mempool *pool, struct shim_stamp_field stamp,
	       uint64_t time, const uint8_t *data, size_t len)
{
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);

	if (mbuf == NULL)
		return false;
	len = RTE_MIN(len, (size_t)rte_pktmbuf_tailroom(mbuf));
	memcpy(rte_pktmbuf_mtod(mbuf, void *), data, len);
	mbuf->data_len = len;
	mbuf->pkt_len = len;
	*stamp_of(mbuf, stamp) = time;
	mbuf->ol_flags |= stamp.flag;
	if (rte_ring_enqueue(ring, mbuf) == 0)
		return true;
	rte_pktmbuf_free(mbuf);
	return false;
}

unsigned int shim_ring_count(const struct rte_ring *ring)
{
	return rte_ring_count(ring);
}

struct rte_mempool *shim_pool_create(const char *name, unsigned int count, unsigned int cache,
				     uint16_t room, int socket, bool dma)
{
	struct rte_pktmbuf_pool_private layout = { .mbuf_data_room_size = room };

	if (dma)
		return rte_pktmbuf_pool_create(name, count, cache, 0, room, socket);
	return rte_mempool_create(name, count, sizeof(struct rte_mbuf) + room, cache, sizeof(layout),
				  rte_pktmbuf_pool_init, &layout, rte_pktmbuf_init, NULL, socket,
				  RTE_MEMPOOL_F_NO_IOVA_CONTIG);
}

int shim_port_of(const char *device)
{
	struct rte_dev_iterator iterator;
	uint16_t port;

	RTE_ETH_FOREACH_MATCHING_DEV(port, device, &iterator) {
		rte_eth_iterator_cleanup(&iterator);
		return port;
	}
	return -1;
}

bool shim_link(uint16_t port, uint32_t *mbps)
{
	struct rte_eth_link link;

	if (rte_eth_link_get_nowait(port, &link) != 0 || link.link_status != RTE_ETH_LINK_UP)
		return false;
	if (link.link_speed != RTE_ETH_SPEED_NUM_UNKNOWN)
		*mbps = link.link_speed;
	return true;
}

int shim_errno(void)
{
	return rte_errno;
}

static void (*log_writer)(const char *text, size_t len);

static ssize_t write_log(void *cookie __rte_unused, const char *text, size_t len)
{
	log_writer(text, len);
	return len;
}

void shim_log_to(void (*write)(const char *text, size_t len))
{
	log_writer = write;
	rte_openlog_stream(fopencookie(NULL, "w", (cookie_io_functions_t){ .write = write_log }));
}
