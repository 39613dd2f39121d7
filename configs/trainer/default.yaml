# Any other argument of Lightning's Trainer can be added on the command line.
accelerator: auto
devices: 1
num_nodes: 1
