cmake_minimum_required(VERSION 3.16)
project(other_maker_msgs)
include(../interfaces.cmake)
