//! The prefetch against real buffers. A process can start DPDK only once, so there is one test.

use rocetap_dpdk::{Burst, Eal, EalOptions, Memory, Port, PortOptions};

#[test]
fn the_lines_of_the_next_burst_are_those_of_its_headers() {
    let eal = Eal::start(&EalOptions { memory: Memory::Ordinary { mebibytes: 32 }, pci_devices: Vec::new() })
        .unwrap();
    let (mut port, mut feeders) = Port::ring(&eal, 1, 256, 128).unwrap();
    port.start(&PortOptions { queues: 1, descriptors: 128, mtu: 1500, threads: 1, held_packets: 0 }, None)
        .unwrap();
    assert!((0..2 * Burst::CAPACITY).all(|_| feeders[0].push(1, &[0; 128])));

    let (mut queue, mut burst) = (port.take_queues().remove(0), Burst::default());
    queue.receive(&mut burst);
    let foretold: Vec<_> = (0..Burst::CAPACITY).map(|nth| queue.upcoming_lines(nth).unwrap()).collect();
    queue.receive(&mut burst);
    assert!(burst.is_full());
    for (packet, [_, _, first, second]) in burst.iter().zip(foretold) {
        assert_eq!([first, second], [packet.data().as_ptr(), packet.data()[64..].as_ptr()]);
    }
}
