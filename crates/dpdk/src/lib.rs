//! Safe owners of DPDK's EAL, pools, ports, queues and bursts.
