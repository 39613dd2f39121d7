name: ucf101
