[espnetv2, espnetv2_seg, shufflenet_v2, squeezenet, mobilenet_v2, resnet18, resnet34, resnet50, resnet101, resnet152,
  densenet121, densenet161, densenet169, densenet201, inception_v3, crnn]
