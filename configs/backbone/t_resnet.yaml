name: t_resnet
rgb_depth: 50
flow_depth: 50
rgb_weights: null
flow_weights: null
rgb_stages: null
streams: [rgb, flow]
pretrained: true
